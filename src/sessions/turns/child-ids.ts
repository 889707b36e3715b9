/*
 * An agent can announce child sessions. A child's id holds its parent's id and the agent's own, so
 * that it needs no table and always leads to the parent's owner and log.
 */

export function childId(parentId: string, agentsId: string): string {
  return `${parentId}.${Buffer.from(agentsId).toString("base64url")}`;
}

export function parentIdOf(sessionId: string): string {
  return sessionId.split(".", 1)[0] ?? sessionId;
}

/** Undefined when the id is not a child's. */
export function agentsIdOfChild(sessionId: string): string | undefined {
  const encoded = sessionId.split(".")[1];
  return encoded === undefined ? undefined : Buffer.from(encoded, "base64url").toString();
}
