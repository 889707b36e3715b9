import { type AuditRecord, type AuditScope, auditRecordOf } from "../../src/audit.ts";
import { sessionNotFound } from "../../src/sessions/refusals.ts";
import type { Session } from "../../src/sessions/session.ts";
import type { Reach, Sessions } from "../../src/sessions/sessions.ts";
import { parentIdOf } from "../../src/sessions/turns/child-ids.ts";
import type { Accounts } from "../../src/tokens/accounts.ts";
import type { User } from "../../src/users/user.ts";

type SessionRequest = { user: User; params: { id: string } };

/** What a caller may see of a session, and do to it. */
export class Ownership {
  constructor(
    private readonly sessions: Sessions,
    private readonly accounts: Accounts,
    private readonly audit: (record: AuditRecord) => void,
  ) {}

  /** The user's own session or, for an admin, anyone's. A child's id must not stand for its parent. */
  async sessionOf({ user, params }: SessionRequest, reach: Reach = { asAdmin: true }): Promise<Session> {
    if (parentIdOf(params.id) !== params.id) throw sessionNotFound();
    const session = await this.sessions.open(user, params.id, reach);
    // Its changes name its owner, whom this node may not have met.
    if (session.record.owner !== user.name) await this.accounts.read(session.record.owner);
    return session;
  }

  /** For what not even an admin may do in another user's session. */
  ownSessionOf(request: SessionRequest): Promise<Session> {
    return this.sessionOf(request, {});
  }

  /** For what a viewer may see too. */
  watchedSessionOf(request: SessionRequest): Promise<Session> {
    return this.sessionOf(request, { asAdmin: true, asViewer: true });
  }

  /** Records what an admin does to another user's session or run. */
  auditIfAnothers(
    { name: by }: User,
    scope: AuditScope,
    subject: { action: string; run?: string; title?: string },
  ): void {
    if (scope.owner === by) return;
    this.audit(auditRecordOf(scope, { event: "session", decision: "allow", by, rule: "admin", subject }));
  }
}

/** Whose records a list holds: undefined is everyone's, for an admin. False if the user may not see those asked for. */
export function listedOwner(user: User, named: string | undefined): string | undefined | false {
  if (user.admin) return named;
  return (named ?? user.name) === user.name && user.name;
}
