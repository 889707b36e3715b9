import type { AgentConfig } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import type { User } from "../users/user.ts";
import type { AuditEntry, AuditRecord } from "./audit.ts";
import type { Call } from "./call.ts";
import { refusedModes } from "./modes.ts";
import { type Caller, Policy, type Verdict } from "./policy.ts";

export interface SessionSubject {
  user: () => User;
  agent: string;
  sessionId: string;
  cwd: string;
  /** The session's stored "always" answers. */
  remembered: readonly string[];
  remember(key: string): void;
}

const MAX_REMEMBERED = 256;

/** One session's view of the config. It is looked up at each use, since a reload may replace it. */
export class SessionScope {
  #remembered: readonly string[];

  constructor(
    private readonly config: () => Config,
    private readonly write: (record: AuditRecord) => void,
    private readonly subject: SessionSubject,
  ) {
    this.#remembered = subject.remembered;
  }

  get policy(): Policy {
    return Policy.of(this.config());
  }

  get agent(): AgentConfig | undefined {
    return this.config().agents.get(this.subject.agent);
  }

  get refusedModes(): readonly unknown[] {
    return refusedModes(this.agent);
  }

  get caller(): Caller {
    const { name, workspace } = this.subject.user();
    return { user: name, workspace, agent: this.subject.agent, cwd: this.subject.cwd };
  }

  decide(call: Call): Verdict {
    return this.policy.decide(this.caller, call);
  }

  audit(entry: AuditEntry): void {
    const { agent, sessionId } = this.subject;
    this.write({ at: Date.now(), user: this.subject.user().name, agent, sessionId, ...entry });
  }

  recall(scope: string | undefined): "allow" | "deny" | undefined {
    return (["deny", "allow"] as const).find((decision) => this.#remembered.includes(`${decision}:${scope}`));
  }

  /** Past the limit, "always" counts as "once". */
  remember(decision: string, scope: string | undefined): void {
    const key = `${decision}:${scope}`;
    if (!scope || this.#remembered.includes(key) || this.#remembered.length >= MAX_REMEMBERED) return;
    this.#remembered = [...this.#remembered, key];
    this.subject.remember(key);
  }
}
