import { z } from "zod";
import { count, size, text } from "./values.ts";

/** Starts the name of every user who signs in with OIDC, and of no other. */
export const OIDC_PREFIX = "oidc:";

export const toolKind = z.enum([
  "read",
  "search",
  "edit",
  "delete",
  "move",
  "execute",
  "fetch",
  "think",
  "switch_mode",
  "other",
]);

const action = z.enum(["allow", "ask", "deny"]);
const pattern = z.string().min(1);

const userName = text
  .refine((name) => name !== "", "give the user a name")
  .refine((name) => !name.startsWith(OIDC_PREFIX), `only OIDC users' names start with ${OIDC_PREFIX}`);

const token = text.refine(
  (value) => /^[ -~]*$/.test(value.trim()),
  "write the token in ASCII, as a header must be",
);

const allowance = {
  workspace: z.string().optional(),
  agents: z.array(z.string()).optional(),
  maxSessions: count(0).optional(),
  maxStorage: size.optional(),
  requestsPerMinute: count(1).optional(),
};

export const authSchema = z.strictObject({
  tokens: z
    .array(z.strictObject({ name: userName, token, admin: z.boolean().default(false), ...allowance }))
    .default([]),
  oidc: z
    .strictObject({
      issuer: z.url(),
      audience: text,
      /** The claim that names the user. */
      userClaim: z.string().default("sub"),
      /** Values of that claim. */
      admins: z.array(text).default([]),
      ...allowance,
    })
    .optional(),
  /** Lets one user's workspace lie inside another's. */
  nestedWorkspaces: z.boolean().default(false),
});

export const policySchema = z.strictObject({
  default: action.default("ask"),
  rules: z
    .array(
      z.strictObject({
        kind: toolKind.optional(),
        path: pattern.optional(),
        command: text.optional(),
        agent: z.string().optional(),
        user: text.optional(),
        action,
      }),
    )
    .default([]),
  sensitivePaths: z.array(pattern).default([]),
  /** Exceptions to the sensitive paths. */
  ordinaryPaths: z.array(pattern).default([]),
  mcpCommands: z
    .array(
      z.strictObject({
        command: z.string(),
        args: z.array(text).default([]),
        env: z.array(z.string()).default([]),
      }),
    )
    .default([]),
  mcpUrls: z
    .array(z.string().regex(/^https?:\/\/[^/]/i, "write a URL, such as https://mcp.example.com/*"))
    .default([]),
});
