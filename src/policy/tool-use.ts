import type { ToolCallLocation, ToolCallUpdate } from "@agentclientprotocol/sdk";
import { LRUCache } from "lru-cache";
import type { z } from "zod";
import { toolKind } from "../config/policy-schema.ts";
import { fieldsOf, itemsOf, type Params, textOf, type Unchecked } from "../rpc/message.ts";
import { unwrapShell } from "./commands.ts";

export type ToolKind = z.output<typeof toolKind>;

/** What an agent wants to do, in the terms that rules use. */
export interface ToolUse {
  kind: ToolKind;
  /** As the agent named them. */
  paths: string[];
  /** Its kind does not work on files, and only its input names them. It may do anything else besides. */
  onlyMentionsPaths?: boolean;
  /** It may come with any kind. */
  command?: string;
  hasDiff?: boolean;
  /** Where the command runs, if not in the session's folder. */
  cwd?: string;
  /** Variables set for the command. They can change what it does, as `NODE_OPTIONS` can. */
  env?: unknown[];
}

export const FILE_KINDS: ReadonlySet<ToolKind> = new Set(["read", "search", "edit", "delete", "move"]);

const CHANGES_FILES: ReadonlySet<ToolKind> = new Set(["edit", "delete", "move", "execute"]);
const FILE_INPUTS = ["file_path", "absolute_path", "notebook_path", "dir_path"];
const MAX_CALLS = 256;
const MAX_CHARACTERS = 32 * 2 ** 20;
const DESCRIPTIVE = ["title", "name", "kind", "locations", "rawInput"];

export function toolUseOf(toolCall: Unchecked<ToolCallUpdate>): ToolUse {
  const claimed = toolKind.safeParse(toolCall.kind).data;
  const kind = claimed ?? "other";
  const input = fieldsOf(toolCall.rawInput);
  const diffs = diffsOf(toolCall);
  const declared = [...itemsOf<ToolCallLocation>(toolCall.locations), ...diffs].map((each) => each.path);
  const named = [
    ...declared,
    ...FILE_INPUTS.map((key) => input[key]),
    // To another kind of tool, `path` may mean anything.
    !claimed || FILE_KINDS.has(claimed) ? input.path : undefined,
  ];
  const paths = [...new Set(named.filter((each) => typeof each === "string"))];
  const onlyMentionsPaths = paths.length > 0 && declared.length === 0 && !FILE_KINDS.has(kind);
  const call = {
    kind,
    paths,
    ...(diffs.length > 0 && { hasDiff: true }),
    ...(onlyMentionsPaths && { onlyMentionsPaths }),
  };
  // An agent that sends no input shows the command as the title.
  const command = commandOf(input.command ?? input.cmd ?? (kind === "execute" ? toolCall.title : undefined));
  if (kind !== "execute" && !command) return call;
  // Another kind of tool may run its command on another machine.
  const isLocal = !claimed || claimed === "execute";
  return { ...call, command, cwd: isLocal ? textOf(input.cwd ?? input.workdir) : undefined };
}

/** The agent chooses the kind, so a call also counts as what its contents show it to be. */
export function kindsOf({ kind, command, hasDiff }: ToolUse): ToolKind[] {
  const kinds = new Set([kind]);
  if (command) kinds.add("execute");
  if (hasDiff && !CHANGES_FILES.has(kind)) kinds.add("edit");
  return [...kinds];
}

function diffsOf(toolCall: Params): Params[] {
  return itemsOf(toolCall.content).filter((item) => item.type === "diff");
}

function commandOf(value: unknown): string | undefined {
  const isWords = Array.isArray(value) && value.every((word) => typeof word === "string");
  return isWords ? unwrapShell(value) : textOf(value);
}

/** A turn's unfinished tool calls, since a permission request may give no more than the id of one. */
export class ToolCalls {
  readonly #calls = new LRUCache<string, Params>({
    max: MAX_CALLS,
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (call) => JSON.stringify(call).length,
  });

  note(update: Params): void {
    const id = update.toolCallId;
    if (typeof id !== "string") return;
    if (update.status === "completed" || update.status === "failed") {
      this.#calls.delete(id);
      return;
    }
    const known = describe(update);
    if (Object.keys(known).length > 0) this.#calls.set(id, { ...this.#calls.get(id), ...known });
  }

  /** The request's own fields win, except where they say nothing. */
  fillIn(toolCall: Params): Params {
    const earlier = typeof toolCall.toolCallId === "string" && this.#calls.get(toolCall.toolCallId);
    if (!earlier) return toolCall;
    const filled = { ...toolCall, ...earlier, ...describe(toolCall) };
    const missingDiffs = diffsOf(toolCall).length > 0 ? [] : diffsOf(earlier);
    if (filled.content) filled.content = [...missingDiffs, ...itemsOf(toolCall.content)];
    return filled;
  }
}

/** What a call is about to do, without its output. */
function describe(toolCall: Params): Params {
  const entries = [...DESCRIPTIVE.map((key) => [key, toolCall[key]]), ["content", diffsOf(toolCall)]];
  return Object.fromEntries(entries.filter(([, value]) => !isEmpty(value)));
}

function isEmpty(value: unknown): boolean {
  return !value || (typeof value === "object" && Object.keys(value).length === 0);
}
