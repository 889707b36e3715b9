import { z } from "zod";
import { DAY } from "../../client/durations.ts";

/* The fields of a run, which are the same in a request, an MCP call and a schedule. */

const MAX_AGENTS = 16;
const MAX_ATTEMPTS = 20;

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

export const storedRunFields = {
  agents: agents.optional().describe("Default: the default agent"),
  prompt: z.union(
    [z.string().min(1), z.array(z.looseObject({ type: z.string() })).min(1)],
    "give text, or a list of ACP content blocks",
  ),
  ...taskFields,
  attempts: z
    .int()
    .min(1)
    .max(MAX_ATTEMPTS)
    .optional()
    .describe("Turns in all: a failed verify goes back to the agent. Default: 1"),
  push: z.boolean().optional().describe("Pushes each result that succeeded"),
  pullRequest: z
    .boolean()
    .optional()
    .describe("Pushes each result that succeeded, and opens or updates its pull request"),
  approvals: z
    .enum(["reject", "wait"])
    .default("reject")
    .describe("`wait` leaves permission requests to /v2/approvals"),
  callbackUrl: z.string().max(2048).optional().describe("Is sent the run when it is done"),
};
