/** All that the gateway records. It can write no other event, so the console's list of them stays whole. */
export const AUDIT_EVENTS = [
  "permission",
  "network",
  "path",
  "mode",
  "command",
  "mcp",
  "push",
  "pull_request",
  "trigger",
  "schedule",
  "share",
  "copy",
  "shell",
  "forward",
  "hidden_prompt",
  "session",
  "resources",
  "sign_in",
  "token",
  "user",
  "reload",
] as const;

export type AuditEvent = (typeof AUDIT_EVENTS)[number];

/** A record as `GET /v2/audit` gives it. */
export interface AuditRecord {
  /** An ISO date. */
  at: string;
  /** Empty for a failed sign-in. */
  user: string;
  agent?: string;
  sessionId?: string;
  /** Present once that session has been deleted. */
  sessionDeleted?: true;
  event: AuditEvent;
  /** allow, deny, ask or cancelled. */
  decision: string;
  /** `policy`, or who answered. */
  by: string;
  rule: string;
  /** Where someone chose an option: whether it holds for this call, or for the rest of the session. */
  answer?: "once" | "always";
  /** What it was about. Bounded, with no credentials and no file's content. */
  subject: Record<string, unknown>;
}
