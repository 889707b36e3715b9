import { z } from "zod";
import { DAY } from "../client/durations.ts";
import { RUN_OUTCOMES } from "../client/runs.ts";
import { changesSchema, checkoutSchema, verifiedSchema } from "./rest/checkout-schemas.ts";
import { usageSchema } from "./rest/usage.ts";

/* What a run takes and gives, which is the same over REST and MCP. */

const MAX_AGENTS = 16;

export const agents = z.array(z.string()).min(1).max(MAX_AGENTS);

export const placeFields = {
  repository: z
    .string()
    .optional()
    .describe("Each new session works in a private checkout of this repository"),
  ref: z.string().optional().describe("The branch, tag or commit to check out. Default: the default branch"),
  cwd: z
    .string()
    .optional()
    .describe("The working folder, from the checkout or else the user's workspace. Default: its root"),
};

export const taskFields = {
  ...placeFields,
  model: z.string().min(1).optional().describe("The id of one of the agent's models"),
  timeoutMs: z.int().min(1).max(DAY).default(600_000).describe("The turn is cancelled after this long"),
};

export const runResult = z.object({
  agent: z.string(),
  outcome: z.enum(RUN_OUTCOMES).optional().describe("Absent until the result is complete"),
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
  error: z
    .object({
      code: z.string(),
      message: z.string(),
      exitCode: z.int().optional(),
      output: z.string().optional(),
    })
    .optional(),
  usage: usageSchema.optional(),
  checkout: checkoutSchema.optional(),
  changes: changesSchema.optional().describe("What a push would publish"),
  verify: verifiedSchema.optional().describe("How the repository's verify command ended, after the turn"),
});
