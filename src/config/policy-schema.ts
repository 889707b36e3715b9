import { z } from "zod";
import { hostPattern } from "./host.ts";
import { text, textList } from "./values.ts";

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

const rule = z
  .strictObject({
    kind: toolKind.optional(),
    path: pattern.optional(),
    command: text.optional(),
    host: hostPattern.optional(),
    agent: z.string().optional(),
    user: text.optional(),
    action,
  })
  .refine(({ host, kind, path, command }) => !host || (kind ?? path ?? command) === undefined, {
    path: ["host"],
    error: "a rule with a host matches only connections, so give kind, path or command a rule of its own",
  });

export const policySchema = z.strictObject({
  default: action.default("ask"),
  /** For a host that no rule matches. With `open`, workers have the gateway's own network. `resolve.ts` has the default. */
  network: z.enum(["open", ...action.options]).optional(),
  rules: z.array(rule).default([]),
  /** Whether a session's owner may open a shell in its environment. `resolve.ts` has the default. */
  shell: z.boolean().optional(),
  sensitivePaths: z.array(pattern).default([]),
  /** Exceptions to the sensitive paths. */
  ordinaryPaths: z.array(pattern).default([]),
  mcpCommands: z
    .array(
      z.strictObject({
        command: z.string(),
        args: textList,
        env: z.array(z.string()).default([]),
      }),
    )
    .default([]),
  mcpUrls: z
    .array(z.string().regex(/^https?:\/\/[^/]/i, "write a URL, such as https://mcp.example.com/*"))
    .default([]),
});
