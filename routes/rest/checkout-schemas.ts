import { z } from "zod";
import { PULL_REQUEST_STATES } from "../../client/checkouts.ts";

export const checkoutSchema = z.object({
  repository: z.string(),
  ref: z.string(),
  commit: z.string().nullable(),
  branch: z.string(),
});

const lines = z.int().nullable().describe("Lines. Null for a binary file");
export const changedFiles = z.array(
  z.object({
    path: z.string(),
    status: z.enum(["added", "modified", "deleted", "renamed"]),
    oldPath: z.string().optional(),
    additions: lines,
    deletions: lines,
  }),
);

export const verifiedSchema = z.object({
  exitCode: z.int(),
  output: z.string(),
  tree: z.string().optional().describe("The files that it judged"),
});

export const pullRequestSchema = z.object({ number: z.int(), url: z.string() });

/** One turn's changes have only the first three fields. */
export const changesSchema = z.object({
  files: changedFiles,
  hidden: z.int().describe("How many sensitive files have changed too"),
  truncated: z.boolean().optional(),
  base: z.string().nullable().optional().describe("The commit where the diff starts"),
  tree: z.string().optional().describe("The id of these files, for a push to name"),
  commits: z
    .array(z.object({ id: z.string(), subject: z.string(), author: z.string() }))
    .optional()
    .describe("Those that a push would publish, the newest first"),
  leftOut: z
    .array(z.object({ path: z.string(), reason: z.string() }))
    .optional()
    .describe("Work that a push would lack"),
  refusal: z
    .object({ code: z.string(), message: z.string() })
    .optional()
    .describe("Why a push would be refused"),
  verify: verifiedSchema.optional().describe("The latest"),
  pushed: z
    .object({ branch: z.string(), commit: z.string(), tree: z.string() })
    .optional()
    .describe("The latest"),
  pullRequest: pullRequestSchema
    .extend({ state: z.enum(PULL_REQUEST_STATES) })
    .optional()
    .describe("The latest that the session has opened"),
});
