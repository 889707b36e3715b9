import type { Logger } from "pino";
import type { TriggersConfig } from "../config/forge-schema.ts";
import type { Repository } from "../config/repository-schema.ts";
import type { Account, Forge, Person } from "../forges/forge.ts";
import type { PullRequestContext } from "../pull-requests/context.ts";
import type { Runs } from "../runs/runs.ts";
import type { Shares } from "../users/shares.ts";

/** What polls and triggers need of the gateway. */
export interface TriggerContext extends PullRequestContext {
  readonly draining: boolean;
  readonly runs: Pick<Runs, "dispatch" | "cancel" | "defaultAgentOf">;
  readonly shares: Shares;
  readonly logger: Logger;
  /** Aborts at the end of a shutdown. */
  readonly stopped: AbortSignal;
}

/** One repository, for the length of one poll. */
export interface Scope {
  readonly context: TriggerContext;
  readonly repository: Repository;
  /** Its name in the tables. */
  readonly remote: string;
  readonly forge: Forge;
  readonly account: Account;
  mayWrite(person: Person): Promise<boolean>;
}

/** The same, where it has triggers. */
export interface TriggerScope extends Scope {
  readonly triggers: TriggersConfig;
  /** What is older starts nothing. */
  readonly startedAt: number;
}
