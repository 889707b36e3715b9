import type { SessionUpdate } from "@agentclientprotocol/sdk/unstable";
import { fieldsOf, type Params } from "../../rpc/message.ts";
import { parentIdOf } from "../turns/child-ids.ts";

/*
 * An agent heeds the capabilities of the client that its worker was initialized for. Any other client that
 * watches or loads the session must be spared what it has not declared.
 */

/** The updates that need a capability, and where in `clientCapabilities` it stands. */
const NEEDS: ReadonlyMap<unknown, string[]> = new Map<SessionUpdate["sessionUpdate"], string[]>([
  ["plan_update", ["plan"]],
  ["plan_removed", ["plan"]],
  ["notice", ["session", "notices"]],
  ["compaction_update", ["session", "compaction"]],
  ["compaction_summary_chunk", ["session", "compaction"]],
  ["prompt_suggestions_update", ["session", "promptSuggestions"]],
  ["cursor_update", ["session", "cursors"]],
  ["subagent_update", ["subagents"]],
  ["session_message", ["subagents"]],
  ["session_message_chunk", ["subagents"]],
]);

/** Nearly every log entry fails this test, and then need not be parsed. */
export const MAY_NEED_CAPABILITY = new RegExp(
  `"(?:sessionUpdate":"(?:${[...NEEDS.keys()].join("|")})"|type":"(?:session|boolean)"|sessionId":"[\\w-]{36}\\.)`,
);

/** A notification's parameters as this client may have them. Undefined if it may not have them at all. */
export function notificationFor(capabilities: Params, params: Params): Params | undefined {
  if (isAboutChild(params) && !declares(capabilities, ["subagents"])) return undefined;
  if (params.update === undefined) return params;
  const update = fieldsOf(params.update);
  const needed = NEEDS.get(update.sessionUpdate);
  if (needed && !declares(capabilities, needed)) return undefined;
  return { ...params, update: withOptionsFor(capabilities, withContentFor(capabilities, update)) };
}

/** To a client that knows of no subagents, a child's request comes from the parent. */
export function requestFor(capabilities: Params, params: Params): Params {
  if (declares(capabilities, ["subagents"])) return params;
  return {
    ...params,
    sessionId: parentIdOf(String(params.sessionId)),
    ...(params.toolCall !== undefined && {
      toolCall: withContentFor(capabilities, fieldsOf(params.toolCall)),
    }),
  };
}

/** An answer or update, less the boolean config options if this client has not declared them. */
export function withOptionsFor<T>(capabilities: Params, holder: T): T {
  const { configOptions } = fieldsOf(holder);
  if (!Array.isArray(configOptions) || declares(capabilities, ["session", "configOptions", "boolean"]))
    return holder;
  return { ...holder, configOptions: configOptions.filter((option) => fieldsOf(option).type !== "boolean") };
}

function withContentFor(capabilities: Params, toolCall: Params): Params {
  const { content } = toolCall;
  if (!Array.isArray(content) || declares(capabilities, ["subagents"])) return toolCall;
  return { ...toolCall, content: content.filter((item) => fieldsOf(item).type !== "session") };
}

function isAboutChild({ sessionId }: Params): boolean {
  return typeof sessionId === "string" && parentIdOf(sessionId) !== sessionId;
}

function declares(capabilities: Params, path: string[]): boolean {
  return Boolean(path.reduce<unknown>((holder, key) => fieldsOf(holder)[key], capabilities));
}
