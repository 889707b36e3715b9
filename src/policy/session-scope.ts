import { type AuditEntry, type AuditRecord, auditRecordOf } from "../audit.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import { isInside, realPath } from "../files/real-path.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { User } from "../users/user.ts";
import { type Actor, Policy, type Verdict } from "./policy.ts";
import type { ToolUse } from "./tool-use.ts";

/** What the policy needs of the gateway. A reload replaces the config, so read it at each use. */
export interface PolicyContext {
  readonly config: Config;
  audit(record: AuditRecord): void;
}

export interface SessionSubject {
  record: Pick<SessionRecord, "id" | "agent" | "cwd" | "details">;
  user: () => User;
  /** The folder of its checkout, which takes the place of the user's workspace. */
  checkout?: string;
  /** Stores the session's "always" answers. */
  saveRemembered(keys: string[]): void;
}

const MAX_REMEMBERED = 256;

/** One session as the policy sees it. */
export class SessionScope {
  constructor(
    private readonly context: PolicyContext,
    private readonly subject: SessionSubject,
  ) {}

  get record(): SessionSubject["record"] {
    return this.subject.record;
  }

  get policy(): Policy {
    return Policy.of(this.context.config);
  }

  get agent(): AgentConfig | undefined {
    return this.context.config.agents.get(this.record.agent);
  }

  get actor(): Actor {
    const { name, workspace, lone } = this.subject.user();
    const { checkout, record } = this.subject;
    // An agent can swap its checkout for a link, which must not move the root out of the workspace.
    const isRoot =
      checkout && realPath(checkout) === checkout && isInside(realPath(workspace) ?? workspace, checkout);
    return {
      user: name,
      workspace: isRoot ? checkout : workspace,
      lone,
      agent: record.agent,
      cwd: record.cwd,
    };
  }

  decide(call: ToolUse): Verdict {
    return this.policy.decide(this.actor, call);
  }

  audit(entry: AuditEntry): void {
    this.context.audit(auditRecordOf({ ...this.record, owner: this.subject.user().name }, entry));
  }

  recall(scope: string | undefined): "allow" | "deny" | undefined {
    const { remembered } = this.record.details;
    return (["deny", "allow"] as const).find((decision) => remembered.includes(`${decision}:${scope}`));
  }

  /** False where "always" counts as "once": with no scope, or past the limit. */
  remember(decision: string, scope: string | undefined): boolean {
    const key = `${decision}:${scope}`;
    const { remembered } = this.record.details;
    if (remembered.includes(key)) return true;
    if (!scope || remembered.length >= MAX_REMEMBERED) return false;
    this.subject.saveRemembered([...remembered, key]);
    return true;
  }
}
