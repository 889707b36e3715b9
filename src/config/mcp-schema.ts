import { z } from "zod";
import { httpUrl, text, trimmed } from "./values.ts";

// Agents make it a part of their tools' names.
const name = z.string().regex(/^[\w-]{1,40}$/, "Name a server with up to 40 letters, digits, _ and -.");
const headerName = z.string().regex(/^[\w-]+$/, "Name a header with letters, digits and - only.");
const headerValue = trimmed.refine(
  (value) => /^[\t -~]*$/.test(value),
  "Write a header's value in ASCII, on one line.",
);

const server = z
  .strictObject({
    /** Not needed. It is taken so that a server can be pasted from an agent's own settings. */
    type: z
      .enum(["http", "stdio"], "Write http or stdio. The older sse transport is not supported.")
      .optional(),
    url: httpUrl.optional(),
    headers: z.record(headerName, headerValue).optional(),
    command: z.string().min(1).optional(),
    args: z.array(text).optional(),
    env: z.record(z.string(), text).optional(),
  })
  .refine(
    ({ url, headers, command, args, env }) => (url ? !(command || args || env) : command && !headers),
    "Give a server either url and headers, or command, args and env.",
  );

/** The operator's MCP servers, which every session gets. */
export const mcpServersSchema = z.record(name, server);

export type McpServers = z.output<typeof mcpServersSchema>;
