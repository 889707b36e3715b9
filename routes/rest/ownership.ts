import { type AuditScope, auditRecordOf } from "../../src/audit.ts";
import type { Gateway } from "../../src/gateway.ts";
import { sessionNotFound } from "../../src/sessions/refusals.ts";
import type { Session } from "../../src/sessions/session.ts";
import { parentIdOf } from "../../src/sessions/turns/child-ids.ts";
import type { User } from "../../src/users/user.ts";

type SessionRequest = { user: User; params: { id: string } };

/** Whose records a list holds: undefined is everyone's, for an admin. False if the user may not see those asked for. */
export function listedOwner(user: User, named: string | undefined): string | undefined | false {
  if (user.admin) return named;
  return (named ?? user.name) === user.name && user.name;
}

/** The user's own session or, for an admin, anyone's. A child's id must not stand for its parent. */
export async function sessionOf(
  gateway: Gateway,
  { user, params }: SessionRequest,
  asAdmin = true,
): Promise<Session> {
  if (parentIdOf(params.id) !== params.id) throw sessionNotFound();
  const session = await gateway.sessions.open(user, params.id, { asAdmin });
  // Its changes name its owner, whom this node may not have met.
  if (session.record.owner !== user.name) await gateway.credentials.accounts.read(session.record.owner);
  return session;
}

/** For what not even an admin may do in another user's session. */
export function ownSessionOf(gateway: Gateway, request: SessionRequest): Promise<Session> {
  return sessionOf(gateway, request, false);
}

/** Records what an admin does to another user's session or run. */
export function auditIfAnothers(
  gateway: Gateway,
  { name: by }: User,
  scope: AuditScope,
  subject: { action: string; run?: string },
): void {
  if (scope.owner === by) return;
  gateway.audit(auditRecordOf(scope, { event: "session", decision: "allow", by, rule: "admin", subject }));
}
