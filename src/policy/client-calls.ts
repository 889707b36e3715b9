import { randomUUID } from "node:crypto";
import { ACP, toolOf } from "../../client/methods.ts";
import { Refusal } from "../rpc/errors.ts";
import { itemsOf, type Params, textOf } from "../rpc/message.ts";
import { joinWords, unwrapShell } from "./commands.ts";
import { type ToolUse, toolUseOf } from "./tool-use.ts";

/**
 * An agent's request to use the client's files or terminal, as the tool call that it should have asked about.
 * Gives undefined for a request of any other kind.
 */
export function clientCall(method: string, params: Params): { call: ToolUse; toolCall: Params } | undefined {
  const described = method === ACP.createTerminal ? terminalCall(params) : fileCall(method, params);
  if (!described) return undefined;
  const toolCall = { toolCallId: `gateway-${randomUUID()}`, status: "pending", ...described };
  return { toolCall, call: { ...toolUseOf(toolCall), env: itemsOf(params.env) } };
}

function fileCall(method: string, { path, content }: Params): Params | undefined {
  const reads = method === ACP.readFile;
  const writes = method === ACP.writeFile;
  // An unknown method on a file may change it.
  if (!reads && !writes && !(toolOf(method) === "fs" && path !== undefined)) return undefined;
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
  const variables = itemsOf(params.env).map((variable) => `${textOf(variable.name)}=… `);
  return { kind: "execute", title: variables.join("") + command, rawInput: { command, cwd } };
}
