export interface AuditRecord {
  at: number;
  /** Empty for a failed sign-in. */
  user: string;
  agent?: string;
  sessionId?: string;
  /** permission, path, mode, command, mcp, sign_in or hidden_prompt. */
  event: string;
  /** allow, deny, ask or cancelled. */
  decision: string;
  /** `policy`, or who answered. */
  by: string;
  rule: string;
  /** What it was about. Bounded, with no credentials and no file's content. */
  subject: Record<string, unknown>;
}

/** A record whose time, user, agent and session the receiver knows. */
export type AuditEntry = Pick<AuditRecord, "event" | "decision" | "by" | "rule" | "subject">;

const MAX_TEXT = 1000;

export function denial(event: string, rule: string, subject: AuditEntry["subject"]): AuditEntry {
  return { event, decision: "deny", by: "policy", rule, subject };
}

/** Bounds text from a client or an agent, for a record or a message. */
export function clip(text: string): string {
  return text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : text;
}
