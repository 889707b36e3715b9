import { z } from "zod";
import { count, size, text } from "./values.ts";

const action = z.enum(["allow", "ask", "deny"]);

const allowance = {
  workspace: z.string().optional(),
  agents: z.array(z.string()).optional(),
  maxSessions: count(0).optional(),
  maxStorage: size.optional(),
  requestsPerMinute: count(1).optional(),
};

export const authSchema = z.strictObject({
  tokens: z
    .array(z.strictObject({ name: text, token: text, admin: z.boolean().default(false), ...allowance }))
    .default([]),
  oidc: z.strictObject({ issuer: z.url(), audience: text, ...allowance }).optional(),
});

export const policySchema = z.strictObject({
  default: action.default("ask"),
  rules: z
    .array(
      z.strictObject({
        kind: z.string().optional(),
        path: z.string().optional(),
        command: z.string().optional(),
        agent: z.string().optional(),
        user: text.optional(),
        action,
      }),
    )
    .default([]),
  sensitivePaths: z.array(z.string().min(1)).default([]),
  /** Exceptions to the sensitive paths. */
  ordinaryPaths: z.array(z.string().min(1)).default([]),
  mcpCommands: z
    .array(
      z.strictObject({
        command: z.string(),
        args: z.array(text).default([]),
        env: z.array(z.string()).default([]),
      }),
    )
    .default([]),
  mcpUrls: z.array(z.string()).default([]),
});
