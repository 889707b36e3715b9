import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import type { Cluster } from "./cluster/cluster.ts";
import type { Config } from "./config/schema.ts";
import { Connections } from "./connections/connections.ts";
import type { Core } from "./connections/core.ts";
import { Launcher } from "./launch/launcher.ts";
import { createLogger } from "./logger.ts";
import type { AuditRecord } from "./policy/audit.ts";
import { Gate } from "./policy/gate.ts";
import { endsWithin } from "./rpc/waiting.ts";
import type { GatewayEvents } from "./services.ts";
import { Approvals } from "./sessions/approvals.ts";
import { interrupted } from "./sessions/refusals.ts";
import { Sessions } from "./sessions/sessions.ts";
import type { Database } from "./store/database.ts";
import { SqliteDatabase } from "./store/sqlite.ts";
import { Store } from "./store/store.ts";
import { sweepInterval } from "./sweep-interval.ts";
import { RequestRates } from "./users/rate.ts";
import type { User } from "./users/user.ts";
import { Users } from "./users/users.ts";
import { Pools } from "./workers/pools.ts";
import { startReaper } from "./workers/reaper.ts";
import { type AgentStatus, statusOf } from "./workers/status.ts";
import { killOrphans } from "./workers/terminate.ts";

const FIXED_AT_START = ["host", "port", "dataDir", "database", "nodeUrl"] as const;

/** The whole gateway, less HTTP. */
export class Gateway implements Core {
  readonly logger: Logger;
  readonly events = new EventEmitter<GatewayEvents>().setMaxListeners(0);
  readonly gate = new Gate(
    () => this.config,
    (record) => this.audit(record),
  );
  rates = new RequestRates();
  cluster?: Cluster;
  readonly pools: Pools;
  readonly sessions: Sessions;
  readonly connections: Connections;
  readonly approvals = new Approvals(this);
  draining = false;
  private sweeper?: NodeJS.Timeout;
  private stopReaper?: () => void;

  /** `database` stands in for the one that the config names. */
  static async start(config: Config, database?: Database): Promise<Gateway> {
    const users = new Users(config);
    const launcher = await Launcher.create(config);
    const store = new Store(database ?? (await openDatabase(config)));
    const gateway = new Gateway(config, users, launcher, store);
    try {
      await killOrphans(config.dataDir);
      await gateway.joinCluster();
      await gateway.sessions.recover();
    } catch (error) {
      await gateway.cluster?.leave();
      await store.db.close();
      throw error;
    }
    gateway.stopReaper = startReaper(config.dataDir);
    for (const pool of gateway.pools.all()) pool.keepWarm();
    gateway.scheduleSweep();
    return gateway;
  }

  private constructor(
    public config: Config,
    public users: Users,
    public launcher: Launcher,
    readonly store: Store,
  ) {
    this.logger = createLogger(config);
    this.pools = new Pools(this);
    this.sessions = new Sessions(this, this.pools);
    this.connections = new Connections(this);
  }

  audit(record: AuditRecord): void {
    this.events.emit("audit", record);
    this.store.audit.add(record).catch((error: unknown) => {
      this.logger.error(
        { err: error, user: record.user, event: record.event },
        "an audit record was not stored",
      );
    });
  }

  /** The agents that this user may use, with the pools of all nodes added up. */
  async agentStatus(user: User): Promise<AgentStatus[]> {
    return this.pools
      .of(user)
      .map(statusOf)
      .map((own) => this.cluster?.totalStatus(own) ?? own);
  }

  /** Throws, with nothing changed, if the config cannot be used. */
  async reload(next: Config): Promise<void> {
    const last = this.config;
    const config: Config = { ...next, ...Object.fromEntries(FIXED_AT_START.map((key) => [key, last[key]])) };
    const users = new Users(config);
    if (users.open && !this.users.open) {
      throw new Error(
        "The new config has no token, which would let everyone in. Add one, or restart the gateway.",
      );
    }
    this.launcher = await Launcher.create(config);
    this.config = config;
    this.users = users;
    this.logger.level = config.logLevel;
    const ignored = FIXED_AT_START.filter((key) => next[key] !== last[key]);
    if (ignored.length > 0) this.logger.warn({ keys: ignored }, "these settings change only at a restart");
    this.connections.refreshUsers();
    this.pools.reconfigure(!isDeepStrictEqual(confinementOf(config), confinementOf(last)));
    this.events.emit("reload");
    if (!this.draining) this.scheduleSweep();
  }

  /** Refuses new turns, gives the running ones `timeouts.drain` to finish, then stops workers and streams. */
  async drain(hurry: Promise<unknown>): Promise<void> {
    this.draining = true;
    const turns = [...this.sessions.loaded()].flatMap((session) => session.turn ?? []);
    await this.cluster?.beginDrain();
    const ended = Promise.all(turns.map((turn) => turn.ended));
    await endsWithin(Promise.race([ended, hurry]), this.config.timeouts.drain);
    for (const turn of turns) turn.interrupt(interrupted());
    await ended;
    clearInterval(this.sweeper);
    // Workers go first, so that a node which takes a session over finds its agent's files at rest.
    await this.pools.stop(interrupted());
    this.stopReaper?.();
    await this.connections.stop();
    await this.cluster?.leave();
  }

  private async joinCluster(): Promise<void> {
    const { node } = this.store.db;
    if (node === null || !this.config.database) return;
    const { Cluster } = await import("./cluster/cluster.ts");
    this.cluster = new Cluster(this, node, this.config.database);
    this.rates = this.cluster.rates;
    await this.cluster.join();
  }

  /** The one place where time passes: every timeout that is not a single wait is found here. */
  private scheduleSweep(): void {
    clearInterval(this.sweeper);
    this.sweeper = setInterval(() => {
      const now = Date.now();
      this.connections.sweep(now);
      this.sessions.sweep(now);
      this.pools.sweep(now);
    }, sweepInterval(this.config));
  }
}

/** PostgreSQL's driver, like the cluster, is loaded only where it is used. */
async function openDatabase({ database, dataDir }: Config): Promise<Database> {
  if (!database) return new SqliteDatabase(dataDir);
  return (await import("./store/postgres.ts")).PostgresDatabase.open(database);
}

/** What a running worker's sandbox was built from. */
function confinementOf({ sandbox, workspace, auth }: Config): unknown {
  return [sandbox, workspace, new Set(auth.tokens.flatMap((token) => token.workspace ?? []))];
}
