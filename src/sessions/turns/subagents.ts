import type { SubagentUpdate } from "@agentclientprotocol/sdk";
import { ACP } from "../../../client/methods.ts";
import { fieldsOf, type Params } from "../../rpc/message.ts";
import { notificationEntry } from "../log/entries.ts";
import type { SessionLog } from "../log/log.ts";

const MAX_RUNNING = 100;
const MAX_ID_LENGTH = 1024;
const AT_WORK = new Set<unknown>(["running", "requires_action"]);

/** Keeps `runningChildren` in step with a `subagent_update` that has the gateway's ids in it. */
export function noteChildState(log: SessionLog, params: Params): void {
  const { sessionId: child, state } = fieldsOf<SubagentUpdate>(params.update);
  if (typeof child !== "string" || state === undefined) return;
  const { [child]: parent, ...others } = log.record.details.runningChildren ?? {};
  const isRunning = AT_WORK.has(fieldsOf(state).state);
  if (isRunning === (parent !== undefined)) return;
  if (isRunning && (Object.keys(others).length >= MAX_RUNNING || child.length > MAX_ID_LENGTH)) return;
  if (isRunning) others[child] = String(params.sessionId);
  log.saveDetails({ runningChildren: Object.keys(others).length > 0 ? others : undefined });
}

/** Subagents end with their worker, which can no longer say so. */
export function endRunningChildren(log: SessionLog): void {
  const { writer, record } = log;
  if (!writer || !record.details.runningChildren) return;
  for (const [child, parent] of Object.entries(record.details.runningChildren)) {
    const update = { sessionUpdate: "subagent_update", sessionId: child, state: { state: "idle" } };
    writer.add(notificationEntry(ACP.update, { sessionId: parent, update }));
  }
  log.saveDetails({ runningChildren: undefined });
}

/** Replaces, in place, each id by which an update or a tool call refers to another session. */
export function translateReferences(holder: Params, translate: (id: string) => string): void {
  const replace = (part: Params, ...fields: string[]) => {
    for (const field of fields) if (typeof part[field] === "string") part[field] = translate(part[field]);
  };
  if (holder.sessionUpdate === "subagent_update") replace(holder, "sessionId");
  replace(holder, "senderSessionId", "recipientSessionId");
  if (!Array.isArray(holder.content)) return;
  for (const item of holder.content.map(fieldsOf)) if (item.type === "session") replace(item, "sessionId");
}
