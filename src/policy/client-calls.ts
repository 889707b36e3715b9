import { randomUUID } from "node:crypto";
import { Refusal } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import { type Call, callOf } from "./call.ts";
import { joinWords, unwrapShell } from "./commands.ts";
import { itemsOf } from "./loose.ts";

/**
 * An agent's request to use the client's files or terminal, as the tool call that it should have asked about.
 * Gives undefined for a request of any other kind.
 */
export function clientCall(method: string, params: Params): { call: Call; toolCall: Params } | undefined {
  const described = method === "terminal/create" ? terminalCall(params) : fileCall(method, params);
  if (!described) return undefined;
  const toolCall = { toolCallId: `gateway-${randomUUID()}`, status: "pending", ...described };
  return { toolCall, call: { ...callOf(toolCall), env: itemsOf(params.env) } };
}

function fileCall(method: string, { path, content }: Params): Params | undefined {
  const reads = method === "fs/read_text_file";
  const writes = method === "fs/write_text_file";
  // An unknown method on a file may change it.
  if (!reads && !writes && !(method.startsWith("fs/") && path !== undefined)) return undefined;
  if (typeof path !== "string") throw new Refusal("invalid_params", `${method} needs a path, as a string.`);
  const locations = [{ path }];
  if (reads) return { kind: "read", title: `Read ${path}`, locations };
  if (!writes) return { kind: "edit", title: `${method} ${path}`, locations };
  return {
    kind: "edit",
    title: `Write ${path}`,
    locations,
    content: [{ type: "diff", path, newText: content }],
  };
}

function terminalCall(params: Params): Params {
  const { command: program, cwd } = params;
  const args = params.args ?? [];
  const isWellFormed =
    typeof program === "string" &&
    typeof (cwd ?? "") === "string" &&
    Array.isArray(params.env ?? []) &&
    Array.isArray(args) &&
    args.every((arg) => typeof arg === "string");
  if (!isWellFormed) {
    throw new Refusal(
      "invalid_params",
      "terminal/create needs a command and cwd as strings, and args and env as lists.",
    );
  }
  // Clients hand `command` to a shell, and some agents put a whole line in it.
  const isOneWord = joinWords([program]) === program;
  const command = isOneWord ? unwrapShell([program, ...args]) : `${program} ${joinWords(args)}`.trim();
  const variables = itemsOf(params.env).map((variable) => `${variable.name}=… `);
  return { kind: "execute", title: variables.join("") + command, rawInput: { command, cwd } };
}
