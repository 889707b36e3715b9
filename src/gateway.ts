import { EventEmitter, setMaxListeners } from "node:events";
import type { Logger } from "pino";
import { chore } from "./async/chores.ts";
import { endsWithin, onAbort } from "./async/waiting.ts";
import type { AuditRecord } from "./audit.ts";
import { Checkouts } from "./checkouts/checkouts.ts";
import type { CheckoutContext } from "./checkouts/context.ts";
import { Mirrors } from "./checkouts/remote/mirror.ts";
import type { Cluster } from "./cluster/cluster.ts";
import type { Config } from "./config/schema.ts";
import { Connections } from "./connections/connections.ts";
import type { MethodContext } from "./connections/methods.ts";
import { killOrphans, startReaper } from "./environments/host.ts";
import { Erasure } from "./erasure/erasure.ts";
import { onFault } from "./faults.ts";
import { Forges } from "./forges/forges.ts";
import { Launcher } from "./launch/launcher.ts";
import { createLogger } from "./logger.ts";
import { Notifications } from "./notifications/notifications.ts";
import { EventWatch } from "./notifications/watch.ts";
import { Gate } from "./policy/gate.ts";
import { PullRequests } from "./pull-requests/pull-requests.ts";
import { Resources } from "./resources/resources.ts";
import { isRefusal, logIfFault } from "./rpc/errors.ts";
import { callbacksOf } from "./runs/callbacks.ts";
import { Runs } from "./runs/runs.ts";
import { Schedules } from "./schedules/schedules.ts";
import { Approvals } from "./sessions/approvals.ts";
import type { GatewayEvents } from "./sessions/context.ts";
import { channelsDrained, interrupted } from "./sessions/refusals.ts";
import { Sessions } from "./sessions/sessions.ts";
import type { Database } from "./store/database.ts";
import { SqliteDatabase } from "./store/sqlite/database.ts";
import { type Store, storeOn } from "./store/store.ts";
import { Streams } from "./streams/streams.ts";
import { sweepInterval } from "./sweep-interval.ts";
import { startTelemetry } from "./telemetry/start.ts";
import type { Telemetry } from "./telemetry/telemetry.ts";
import { Credentials } from "./tokens/credentials.ts";
import { Polls } from "./triggers/polls.ts";
import { Meter } from "./usage/meter.ts";
import { type UserChange, userChanges } from "./users/changes.ts";
import { RequestRates } from "./users/rate.ts";
import type { Roster } from "./users/roster.ts";
import { Shares } from "./users/shares.ts";
import { type User, userRemoved } from "./users/user.ts";
import { Users } from "./users/users.ts";
import { Live, wire } from "./wiring.ts";
import { Pools } from "./workers/pools.ts";
import { shownTo, statusOf } from "./workers/status.ts";

const AUDIT_PRUNE_INTERVAL = 60_000;
const FIXED_AT_START = ["host", "port", "dataDir", "database", "nodeUrl"] as const;

/** The whole gateway, less HTTP. The constructor shows what each part is given. */
export class Gateway {
  config: Config;
  users: Users;
  launcher: Launcher;
  rates = new RequestRates();
  cluster?: Cluster;
  private telemetry?: Telemetry;
  draining = false;
  /** Where it listens, once it does. */
  private address?: string;
  /** The fields above change after the parts are built, so the parts are given these. */
  private readonly live = {
    config: new Live(() => this.config),
    users: new Live(() => this.users),
    launcher: new Live(() => this.launcher),
    rates: new Live(() => this.rates),
    cluster: new Live(() => this.cluster),
    telemetry: new Live(() => this.telemetry),
    draining: new Live(() => this.draining),
    address: new Live(() => this.address),
  };
  readonly shares = new Shares();
  readonly events = new EventEmitter<GatewayEvents>().setMaxListeners(0);
  readonly meter: Meter;
  readonly resources: Resources;
  readonly pools: Pools;
  readonly forges: Forges;
  readonly checkouts: Checkouts;
  readonly sessions: Sessions;
  readonly approvals: Approvals;
  readonly connections: Connections;
  readonly streams: Streams;
  readonly pullRequests: PullRequests;
  readonly runs: Runs;
  readonly schedules: Schedules;
  readonly polls: Polls;
  private readonly notifications: Notifications;
  private readonly eventWatch: EventWatch;
  readonly credentials: Credentials;
  readonly erasure: Erasure;
  /** Aborts late in a shutdown, to end the programs that still run, such as a checkout's git. */
  private readonly stopping = new AbortController();
  private sweeper?: NodeJS.Timeout;
  private readonly finishDeleting = chore(() => this.store.sessions.finishDeleting());
  private readonly pruneAudit = chore(
    (now) => this.deleteOldAudit(now),
    () => Math.min(this.config.auditRetention ?? Infinity, AUDIT_PRUNE_INTERVAL),
  );
  private stopReporting?: () => void;

  /** `database` is used in place of the one that the config names. */
  static async start(config: Config, database?: Database): Promise<Gateway> {
    const logger = await createLogger(config);
    const users = usersOf(config, logger);
    const launcher = await Launcher.create(config);
    const store = storeOn(database ?? (await openDatabase(config)));
    const gateway = new Gateway({ config, users, launcher }, store, logger);
    try {
      gateway.telemetry = await startTelemetry({ logger, events: gateway.events });
      await killOrphans(config.dataDir);
      await gateway.joinCluster();
      await gateway.meter.recover();
      // With a full disk it must still start, so that an admin can delete sessions. The sweep tries again.
      await gateway.sessions.recover().catch((error: unknown) => {
        if (!isRefusal(error, "storage_failed")) throw error;
        gateway.logger.warn({ reason: error.message }, "interrupted turns cannot be closed yet");
      });
    } catch (error) {
      await gateway.cluster?.leave();
      await store.db.close();
      throw error;
    }
    gateway.stopReporting = onFault((stack) => logger.error({ stack }, "internal fault"));
    onAbort(gateway.stopping.signal, startReaper(config.dataDir));
    for (const pool of gateway.pools.all()) pool.keepWarm();
    gateway.checkouts.sweep(Date.now());
    gateway.scheduleSweep();
    return gateway;
  }

  private constructor(
    first: Pick<Gateway, "config" | "users" | "launcher">,
    readonly store: Store,
    readonly logger: Logger,
  ) {
    this.config = first.config;
    this.users = first.users;
    this.launcher = first.launcher;
    const { config, users, launcher, rates, cluster, telemetry, draining, address } = this.live;
    const { shares, events, audit, renewWorkers } = this;
    const stopped = this.stopping.signal;
    store.db.faults.logTo(logger);
    setMaxListeners(0, stopped);

    this.credentials = new Credentials(
      wire({ config, users, cluster, store, logger, events, audit, renewWorkers }),
    );
    this.meter = new Meter(wire({ config, users, store }));
    // Checkouts and the watch on resources need each other.
    const checkouts = new Live(() => this.checkouts);
    this.resources = new Resources(wire({ config, users, checkouts, store, logger, audit }));
    const { meter, resources } = this;

    // Whatever starts a user's programs, be they agents or a checkout's commands, needs these.
    const forPrograms = { config, users, launcher, resources, shares, store, logger, events, audit };
    this.pools = new Pools(wire({ ...forPrograms, meter, draining }));
    this.forges = new Forges(stopped);
    const { pools, forges } = this;
    const mirrors = new Mirrors(wire({ config, launcher, forges, stopped }));
    const forCheckouts = { ...forPrograms, mirrors, forges, stopped };
    const background = wire<CheckoutContext>({ ...forCheckouts, shares: new Shares() });
    this.checkouts = new Checkouts(wire({ ...forCheckouts, pools, draining, background }));

    const gate = new Gate(wire({ config, audit }));
    this.sessions = new Sessions(
      wire({ ...forCheckouts, meter, draining, checkouts, pools, gate, cluster, telemetry }),
    );
    const { sessions } = this;
    this.approvals = new Approvals(wire({ sessions, cluster }));

    const methods = wire<MethodContext>({ config, rates, shares, sessions, pools, meter, store, logger });
    this.connections = new Connections(wire({ config, users, shares, log: store.log, logger, methods }));
    const { connections } = this;
    this.streams = new Streams(wire({ config, draining, cluster, connections, sessions, shares, store }));

    this.notifications = new Notifications(wire({ config, address, store, logger }));
    const { notifications } = this;
    this.eventWatch = new EventWatch(wire({ config, users, sessions, meter, notifications }));

    const forPullRequests = { config, address, forges, mirrors, store, audit };
    this.pullRequests = new PullRequests(wire(forPullRequests));
    const { pullRequests } = this;

    const callbacks = callbacksOf(wire({ config, table: store.runs, shares, logger }));
    const forRuns = { config, draining, notifications, store, logger };
    const forTasks = { users, pools, connections, sessions, meter, pullRequests };
    this.runs = new Runs(wire({ ...forRuns, ...forTasks, cluster, shares, events, callbacks }));
    const { runs } = this;
    this.schedules = new Schedules(wire({ ...forRuns, address, runs }));
    this.polls = new Polls(wire({ ...forPullRequests, draining, runs, shares, events, logger, stopped }));

    const { stored: tokens, accounts } = this.credentials;
    this.erasure = new Erasure(
      wire({ config, users, store, tokens, accounts, connections, sessions, checkouts, runs, pools, audit }),
    );
  }

  /** Goes on with the queued runs and prompts. Until now, a failure to listen would have cut them short again. */
  onListening(address: string): void {
    this.address = address;
    void this.runs.recover();
    this.sessions.resumeQueues(Date.now());
    this.schedules.sweep(Date.now());
    this.polls.sweep(Date.now());
  }

  readonly audit = (record: AuditRecord): void => {
    this.events.emit("audit", record);
    this.store.audit.add(record).catch((error: unknown) => {
      this.logger.error(
        { err: error, user: record.user, event: record.event },
        "an audit record was not stored",
      );
    });
  };

  /**
   * A worker's git settings name its user, so it must not outlast a change of that name. `Pools.reconfigure` would
   * also look for upgraded programs and close breakers, which one user's new name must not do to everyone.
   */
  private readonly renewWorkers = (name: string): void => {
    this.connections.refreshUsers();
    for (const worker of this.pools.all().flatMap((pool) => pool.workers))
      if (worker.user.name === name) worker.retire();
  };

  /** The agents that this user may use, with the pools of all nodes added up. */
  readonly agentStatus = (user: User): ReturnType<typeof shownTo>[] => {
    const own = this.pools.of(user).map((pool) => statusOf(pool, user));
    return own.map((status) => shownTo(user, this.cluster?.totalStatus(status) ?? status));
  };

  /** Throws, with nothing changed, if the config cannot be used. `ignored`: changed keys that need a restart. */
  async reload(next: Config): Promise<{ users: UserChange[]; warnings: string[]; ignored: string[] }> {
    const last = this.config;
    const config: Config = { ...next, ...Object.fromEntries(FIXED_AT_START.map((key) => [key, last[key]])) };
    const users = usersOf(config, this.logger, this.users.roster);
    if (users.open && !this.users.open) {
      throw new Error(
        "The new config has no token, which would let everyone in. Add one, or restart the gateway.",
      );
    }
    this.launcher = await Launcher.create(config);
    this.config = config;
    this.users = users;
    this.logger.level = config.logLevel;
    this.stopRemovedUsers();
    this.connections.refreshUsers();
    this.checkouts.reconfigure();
    this.pools.reconfigure();
    for (const { holds } of this.sessions.loaded()) holds.review();
    this.sessions.reviewViewers(Date.now());
    this.polls.sweep(Date.now());
    this.resources.watch();
    this.events.emit("reload");
    if (!this.draining) this.scheduleSweep();
    const ignored = FIXED_AT_START.filter((key) => next[key] !== last[key]);
    return { users: userChanges(last.auth, config.auth), warnings: this.launcher.warnings, ignored };
  }

  /** Refuses new turns, gives the running ones `timeouts.drain` to finish, then stops workers and streams. */
  async drain(skipWait: Promise<unknown>): Promise<void> {
    this.draining = true;
    const warmDropped = this.checkouts.dropWarm("the gateway is shutting down");
    for (const { holds, queue } of this.sessions.loaded()) {
      holds.endAll(channelsDrained());
      queue.wake();
    }
    const turns = [...this.sessions.loaded()].flatMap((session) => session.turn ?? []);
    const fileOperations = [...this.sessions.loaded()].flatMap((session) => session.fileOperation ?? []);
    await this.cluster?.beginDrain();
    void this.runs.recover();
    const ended = Promise.all(turns.map((turn) => turn.ended));
    await endsWithin(
      Promise.race([Promise.all([ended, ...fileOperations, this.runs.ended()]), skipWait]),
      this.config.timeouts.drain,
    );
    for (const turn of turns) turn.interrupt(interrupted());
    await Promise.all([ended, this.runs.stop(), this.polls.stop()]);
    clearInterval(this.sweeper);
    // Workers go first, so that a node which takes a session over finds its agent's files at rest.
    await this.pools.stop(interrupted());
    await Promise.all([this.meter.flush(), warmDropped, this.notifications.stop()]);
    this.stopping.abort();
    await this.connections.finishSending();
    await this.streams.stop();
    this.connections.closeAll();
    await this.cluster?.leave();
    this.launcher.backend.close?.();
    await this.telemetry?.stop();
    this.stopReporting?.();
  }

  /** Call it after `drain`, once no request can still be reading. */
  closeDatabase(): Promise<void> {
    return this.store.db.close();
  }

  private stopRemovedUsers(): void {
    const removed = userRemoved();
    for (const session of this.sessions.loaded())
      if (!this.users.peek(session.record.owner)) session.abort(removed);
    for (const worker of this.pools.all().flatMap((pool) => pool.workers)) {
      if (!this.users.peek(worker.user.name)) void worker.stop(removed);
    }
  }

  private async deleteOldAudit(now: number): Promise<void> {
    const { auditRetention } = this.config;
    if (auditRetention !== undefined) await this.store.audit.deleteBefore(now - auditRetention);
  }

  private async joinCluster(): Promise<void> {
    const { node } = this.store.db;
    if (node === null || !this.config.database) return;
    const { Cluster } = await import("./cluster/cluster.ts");
    const { config, users, draining } = this.live;
    const { sessions, checkouts, streams, runs, pools, store, logger } = this;
    const tokens = this.credentials.stored;
    this.cluster = new Cluster(
      wire({ config, users, draining, sessions, checkouts, streams, runs, pools, tokens, store, logger }),
      node,
      this.config.database,
    );
    this.rates = this.cluster.rates;
    await this.cluster.join();
  }

  /** One timer asks each part to end what has timed out, such as idle workers and abandoned connections. */
  private scheduleSweep(): void {
    const { connections, streams, sessions, checkouts, runs, pools, resources, meter } = this;
    const parts = [connections, streams, sessions, checkouts, runs, pools, resources, meter];
    clearInterval(this.sweeper);
    this.sweeper = setInterval(() => {
      const now = Date.now();
      for (const part of [...parts, this.schedules, this.polls, this.eventWatch, this.notifications]) {
        try {
          part.sweep(now);
        } catch (error) {
          logIfFault(error);
        }
      }
      this.finishDeleting(now);
      this.pruneAudit(now);
    }, sweepInterval(this.config));
  }
}

function usersOf(config: Config, logger: Logger, roster?: Roster): Users {
  return new Users(config, (reason) => logger.warn({ reason }, "an OIDC token was refused"), roster);
}

/** PostgreSQL's driver, like the cluster, is loaded only where it is used. */
async function openDatabase({ database, dataDir }: Config): Promise<Database> {
  if (!database) return new SqliteDatabase(dataDir);
  return (await import("./store/postgres/database.ts")).PostgresDatabase.open(database);
}
