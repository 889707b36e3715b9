import { z } from "zod";

/* What a run takes and gives, which is the same over REST and MCP. */

const MAX_AGENTS = 16;

export const agents = z.array(z.string()).min(1).max(MAX_AGENTS);

export const taskFields = {
  cwd: z
    .string()
    .optional()
    .describe("The working folder, from the user's workspace. Default: the workspace"),
  timeoutMs: z
    .int()
    .min(1)
    .max(86_400_000)
    .default(600_000)
    .describe("The turn is cancelled after this long"),
};

export const turnResult = z.object({
  agent: z.string(),
  sessionId: z.string().optional().describe("Absent if no session could be opened"),
  text: z.string().describe("What the agent said, without its thoughts"),
  truncated: z.boolean().optional().describe("The session's history has more text"),
  stopReason: z.string().nullable(),
  durationMs: z.number(),
  rejected: z
    .array(
      z.object({
        title: z.string().optional(),
        kind: z.string().optional(),
        by: z.string(),
        rule: z.string(),
      }),
    )
    .describe('Tool calls that were not allowed. "by" is "unattended" where a person would have been asked'),
  error: z.object({ code: z.string(), message: z.string() }).optional(),
});
