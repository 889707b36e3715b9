import { z } from "zod";
import { CHECKOUT_STEPS } from "../client/checkouts.ts";
import { RUN_OUTCOMES, RUN_PHASES } from "../client/runs.ts";
import { WHEN_BUSY } from "../client/sessions.ts";
import { changesSchema, checkoutSchema, pullRequestSchema, verifiedSchema } from "./rest/checkout-schemas.ts";
import { usageSchema } from "./rest/usage.ts";

/* What a run takes and gives over both REST and MCP, besides the fields of src/config/run-schema.ts. */

export const whenBusy = z
  .enum(WHEN_BUSY)
  .optional()
  .describe(
    "If the session is at work, the prompt waits for its turn, or steers the one that runs. Default: it fails",
  );

const step = z.object({
  phase: z.enum(RUN_PHASES),
  attempt: z.int().optional(),
  startedAt: z.iso.datetime(),
  durationMs: z.number().optional().describe("Absent while it goes on, and if a restart cut it short"),
  exitCode: z.int().optional().describe("That of verify"),
  output: z.string().optional().describe("That of a verify which went back to the agent"),
});

export const runResult = z.object({
  agent: z.string(),
  outcome: z.enum(RUN_OUTCOMES).optional().describe("Absent until the result is complete"),
  phase: z.enum(RUN_PHASES).optional().describe("Absent once the result is complete"),
  attempts: z.int().optional().describe("How many it has begun"),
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
  rejectedCount: z.int().optional().describe("How many there were, where rejected is left out"),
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
  pushed: z.object({ branch: z.string(), commit: z.string() }).optional(),
  pullRequest: pullRequestSchema.optional(),
});

export const storedRunResult = runResult.extend({
  steps: z.array(step).optional().describe("What it has done since it left the queue"),
  progress: z
    .object({ step: z.enum(CHECKOUT_STEPS), text: z.string().optional() })
    .optional()
    .describe("Of its checkout"),
});
