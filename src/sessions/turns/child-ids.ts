import { Refusal } from "../../rpc/errors.ts";
import { fieldsOf, type Params, stringOf } from "../../rpc/message.ts";
import type { Slot } from "../../workers/slot.ts";

/*
 * An agent can announce child sessions. A child's id holds its parent's id and the agent's own, so
 * that it needs no table and always leads to the parent's owner and log.
 */

export function parentIdOf(sessionId: string): string {
  return sessionId.split(".", 1)[0] ?? sessionId;
}

/** The gateway's id for the session in this slot, or for the child of it that the agent named. */
export function ourIdOf(slot: Slot, parentId: string, agentsId: unknown): string {
  if (agentsId === slot.sessionId) return parentId;
  return `${parentId}.${Buffer.from(stringOf(agentsId)).toString("base64url")}`;
}

/** The agent's id for the session in this slot, or for the child of it that a client named. */
export function agentsIdOf(slot: Slot, sessionId: unknown): string | undefined {
  const encoded = String(sessionId).split(".")[1];
  if (encoded === undefined) return slot.sessionId;
  const child = Buffer.from(encoded, "base64url").toString();
  if (slot.isBound(child)) return child;
  throw new Refusal("session_not_found", "This child session is no longer running. Use its parent session.");
}

/** Replaces, in place, each id by which an update or a tool call refers to another session. */
export function translateReferences(slot: Slot, parentId: string, holder: Params): void {
  const replace = (part: Params, ...keys: string[]) => {
    for (const key of keys) if (typeof part[key] === "string") part[key] = ourIdOf(slot, parentId, part[key]);
  };
  if (holder.sessionUpdate === "subagent_update") replace(holder, "sessionId");
  replace(holder, "senderSessionId", "recipientSessionId");
  if (!Array.isArray(holder.content)) return;
  for (const item of holder.content.map(fieldsOf)) if (item.type === "session") replace(item, "sessionId");
}
