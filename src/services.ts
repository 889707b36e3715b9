import type { EventEmitter } from "node:events";
import type { Logger } from "pino";
import type { Cluster } from "./cluster/cluster.ts";
import type { Config } from "./config/schema.ts";
import type { Launcher } from "./launch/launcher.ts";
import type { AuditRecord } from "./policy/audit.ts";
import type { Gate } from "./policy/gate.ts";
import type { Params } from "./rpc/message.ts";
import type { Store } from "./store/store.ts";
import type { Users } from "./users/users.ts";

export interface TurnReport {
  agent: string;
  /** The stop reason, or the code of the error. */
  outcome: string;
  durationMs: number;
  /** Until the first text or thought, if there was any. */
  firstTokenMs?: number;
  /** Token counts, where the agent reports them. */
  usage: Params;
}

export interface GatewayEvents {
  turn: [TurnReport];
  audit: [AuditRecord];
  /** The config, and with it the users, have been replaced. */
  reload: [];
}

/** What all parts of one gateway share. A reload replaces the first three, so read them at each use. */
export interface Services {
  readonly config: Config;
  readonly users: Users;
  readonly launcher: Launcher;
  readonly logger: Logger;
  readonly store: Store;
  readonly gate: Gate;
  /** Present when several nodes share a PostgreSQL. */
  readonly cluster?: Cluster;
  readonly events: EventEmitter<GatewayEvents>;
  /** The gateway is shutting down, and starts no new turn. */
  readonly draining: boolean;
  audit(record: AuditRecord): void;
}
