import type { AuditEvent, AuditRecord as Listed } from "../client/audit.ts";

export interface AuditRecord extends Omit<Listed, "at"> {
  at: number;
  /** An id, on the first of two records: a question, or a shell or forward that is opened. It is not shown. */
  opening?: string;
  /** That id, on the second. Only one such record is stored, though several nodes may write it. */
  closing?: string;
}

/** A record whose time, user, agent and session the receiver knows. */
export type AuditEntry = Omit<AuditRecord, "at" | "user" | "agent" | "sessionId" | "sessionDeleted">;

const MAX_TEXT = 1000;

export function denial(event: AuditEvent, rule: string, subject: AuditEntry["subject"]): AuditEntry {
  return { event, decision: "deny", by: "policy", rule, subject };
}

/** A session, or just an owner for what happens outside one. */
export interface AuditScope {
  owner: string;
  agent?: string;
  id?: string;
}

/** A record of something that happens now. */
export function auditRecordOf({ owner, agent, id }: AuditScope, entry: AuditEntry): AuditRecord {
  return { at: Date.now(), user: owner, agent, sessionId: id, ...entry };
}

/** Bounds text from a client or an agent, for a record or a message. */
export function clip(text: string): string {
  return text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : text;
}
