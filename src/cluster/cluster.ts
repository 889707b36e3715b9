import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { chore } from "../async/chores.ts";
import { ignore } from "../async/waiting.ts";
import type { Checkouts } from "../checkouts/checkouts.ts";
import type { Config } from "../config/schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Runs } from "../runs/runs.ts";
import { answerChoosing } from "../sessions/approvals.ts";
import type { IfRunning, OtherNodes } from "../sessions/context.ts";
import { busy, claimLost } from "../sessions/refusals.ts";
import type { Sessions } from "../sessions/sessions.ts";
import { parentIdOf } from "../sessions/turns/child-ids.ts";
import { LIVE_NODES } from "../store/leases.ts";
import { sql } from "../store/sql.ts";
import type { Store } from "../store/store.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { Streams } from "../streams/streams.ts";
import type { StoredTokens } from "../tokens/stored-tokens.ts";
import type { Users } from "../users/users.ts";
import type { Pools } from "../workers/pools.ts";
import { type AgentStatus, statusOf } from "../workers/status.ts";
import { type ClusterEvent, ControlConnection } from "./control-connection.ts";
import { Lease, type NodeReport, type OtherNode } from "./lease.ts";
import { SharedApprovals } from "./shared-approvals.ts";
import { SharedRates } from "./shared-rates.ts";

/** Growth is announced together for all sessions, this often at most, in lists that fit a notification. */
const GROWTH_INTERVAL = 20;
const HEADS_PER_EVENT = 120;
const USERS_PER_EVENT = 20;
const HANDOVER_INTERVAL = 50;
const FIRST_TAKE_PAUSE = 15;
const LONGEST_TAKE_PAUSE = 250;

interface ClusterContext {
  readonly config: Config;
  readonly users: Users;
  readonly draining: boolean;
  readonly sessions: Sessions;
  readonly checkouts: Pick<Checkouts, "dropWarm">;
  readonly streams: Streams;
  readonly runs: Runs;
  readonly pools: Pools;
  readonly tokens: StoredTokens;
  readonly store: Store;
  readonly logger: Logger;
}

/** This node among the others. PostgreSQL does the storing, locking and notifying. */
export class Cluster implements OtherNodes {
  readonly lease: Lease;
  readonly approvals: SharedApprovals;
  readonly rates = new SharedRates();
  /** Signs what nodes forward to each other. Whoever can read the database is trusted with it anyway. */
  secret = "";
  private readonly control: ControlConnection;
  private readonly grown = new Map<string, number>();
  private url = "";
  private readonly upkeep = [
    chore(() => this.context.sessions.recover()),
    chore(() => this.approvals.tidy()),
    chore(() => this.readWatchedLogs()),
  ];
  private handover?: NodeJS.Timeout;

  constructor(
    private readonly context: ClusterContext,
    readonly node: string,
    database: string,
  ) {
    this.control = new ControlConnection(database, node, this);
    this.lease = new Lease(this.control, node, this, context.config.timeouts.lease);
    this.approvals = new SharedApprovals(context.store.db, this.control);
  }

  /** The nodes that take new work. */
  get servingPeers(): OtherNode[] {
    return this.lease.peers.filter((peer) => !peer.draining && peer.url !== "");
  }

  async join(): Promise<void> {
    await this.control.query(sql`
      insert into cluster values (true, ${randomBytes(32).toString("hex")}) on conflict do nothing`);
    const [row] = await this.control.query<{ secret: string }>(sql`select secret from cluster`);
    this.secret = row?.secret ?? "";
    await this.lease.start();
  }

  /** Call once the port is known. */
  async advertise(port: number): Promise<void> {
    const { host, nodeUrl } = this.context.config;
    const address = ["0.0.0.0", "::"].includes(host)
      ? ((await this.control.localAddress()) ?? hostname())
      : host;
    this.url = nodeUrl ?? `http://${address.includes(":") ? `[${address}]` : address}:${port}`;
    await this.lease.publish();
  }

  async beginDrain(): Promise<void> {
    await this.lease.publish().catch(ignore);
    this.handover = setInterval(() => this.servingPeers.length > 0 && this.handOverIdle(), HANDOVER_INTERVAL);
  }

  async leave(): Promise<void> {
    clearInterval(this.handover);
    this.announceGrowth();
    this.control.announce({ type: "nodes" });
    await this.lease.end().catch(ignore);
    this.control.close();
  }

  totalStatus(own: AgentStatus): AgentStatus {
    const elsewhere = this.lease.peers.flatMap((peer) => peer.agents);
    return elsewhere.filter(({ name }) => name === own.name).reduce(addStatus, own);
  }

  announce(event: ClusterEvent): void {
    this.control.announce(event);
  }

  /** The other live node that holds a session, if one does. */
  async holderOf(sessionId: string): Promise<OtherNode | undefined> {
    const [row] = await this.context.store.db.read<{ node: string }>(sql`
      select node from sessions where id = ${sessionId} and node <> ${this.node} and node in ${LIVE_NODES}`);
    const find = () => this.lease.peers.find(({ id }) => id === row?.node);
    // It may have joined since the last renewal.
    if (row && !find()) await this.lease.renew();
    return find();
  }

  /** Asks the holder of a session to let go, until it does or its lease ends. */
  async take(sessionId: string, ifRunning: IfRunning): Promise<SessionRecord | undefined> {
    const { store, config } = this.context;
    const patience = this.lease.duration + (ifRunning === "cancel" ? config.timeouts.cancel : 0);
    const deadline = Date.now() + patience * 1.25;
    for (let pause = FIRST_TAKE_PAUSE; ; pause = Math.min(LONGEST_TAKE_PAUSE, pause * 2)) {
      const held = await store.sessions.get(sessionId);
      if (!held) return undefined;
      const isRunning = held.state === "running";
      if (Date.now() > deadline || (isRunning && ifRunning === "refuse")) throw busy();
      this.announce({ type: isRunning ? "cancel" : "release", sessionId });
      await sleep(pause);
      const claimed = await store.sessions.claim(sessionId);
      if (claimed) return claimed;
    }
  }

  grew(sessionId: string, head: number): void {
    if (this.lease.peers.length === 0) return;
    if (this.grown.size === 0) setTimeout(() => this.announceGrowth(), GROWTH_INTERVAL);
    this.grown.set(sessionId, head);
  }

  onEvent(event: ClusterEvent): void {
    const { sessions, users } = this.context;
    const session = "sessionId" in event ? sessions.peek(parentIdOf(event.sessionId)) : undefined;
    if (event.type === "grew") for (const [id, head] of event.heads) sessions.peek(id)?.log.committed(head);
    else if (event.type === "cancel" && session?.log.writer) session.cancel({ sessionId: event.sessionId });
    else if (event.type === "release") session?.release();
    else if (event.type === "prompts") session?.queue.refreshSoon();
    else if (event.type === "viewers") sessions.reviewViewers(Date.now());
    else if (event.type === "deleted" && session) sessions.forget(session);
    else if (event.type === "unattended" && session)
      this.approvals.relayUnattended(session).catch(logIfFault);
    else if (event.type === "answered")
      session?.questions.answer(event.id, answerChoosing(event.optionId, event.by));
    else if (event.type === "settled") this.approvals.settled(event.id);
    else if (event.type === "cancelRun") this.context.runs.cancelHere(event.id);
    else if (event.type === "runs") this.context.runs.dispatch();
    else if (event.type === "tokens") this.context.tokens.changed(event.owner);
    else if (event.type === "nodes") this.lease.renew().catch(ignore);
    else if (event.type === "spent") {
      for (const [name, count] of event.requests) {
        const user = users.find(name);
        if (user) this.rates.takenElsewhere(user, count);
      }
    }
  }

  /** The control connection was down, so events may have been missed. */
  catchUp(): void {
    this.context.tokens.changed();
    this.readWatchedLogs().catch(logIfFault);
  }

  report(): NodeReport {
    const { draining, pools } = this.context;
    return { url: this.url, draining, agents: pools.all().map((pool) => statusOf(pool)) };
  }

  /** The lease has run out, so others may have taken over all that this node held. */
  lapsed(): void {
    this.context.logger.error("this node's lease has run out, so it stops its sessions");
    this.context.runs.interruptAll();
    void this.context.checkouts.dropWarm("another node may be removing it");
    for (const { log, checkout } of this.context.sessions.loaded()) {
      if (log.writer) checkout?.interrupt(claimLost());
      log.writer?.fail(claimLost());
    }
  }

  /** `afterLapse`: what this node still believes that it holds must be checked. */
  async renewed(afterLapse: boolean): Promise<void> {
    if (afterLapse) await this.context.streams.dropTakenOver();
    const spent = this.rates.report();
    while (spent.length > 0) this.announce({ type: "spent", requests: spent.splice(0, USERS_PER_EVENT) });
    if (!this.context.draining) for (const start of this.upkeep) start(Date.now());
  }

  /** An event that a log has grown can be lost, so the heads of watched logs are also read from the tables. */
  private async readWatchedLogs(): Promise<void> {
    const { sessions, store } = this.context;
    const watched = [...sessions.loaded()].filter(({ log }) => !log.writer && log.readers.size > 0);
    if (watched.length === 0) return;
    const heads = await store.db.read<{ id: string; head: number | null }>(sql`
      select id, (select max(last_seq) from log where session = key) as head from sessions
      where key = any (string_to_array(${watched.map(({ record }) => record.key).join()}, ',')::bigint[])`);
    for (const { id, head } of heads) sessions.peek(id)?.log.committed(head ?? 0);
  }

  /** A draining node lets go of all that it is not working on, so that other nodes carry on with it at once. */
  private handOverIdle(): void {
    for (const session of this.context.sessions.loaded()) session.release();
    this.context.streams.handOverIdle();
  }

  private announceGrowth(): void {
    const heads = [...this.grown];
    this.grown.clear();
    while (heads.length > 0) this.announce({ type: "grew", heads: heads.splice(0, HEADS_PER_EVENT) });
  }
}

/** One agent on two nodes: their pools together, the breaker that stays open longer, and the latest news. */
function addStatus(a: AgentStatus, b: AgentStatus): AgentStatus {
  const pool = { ...a.pool };
  for (const key of Object.keys(pool) as (keyof typeof pool)[]) pool[key] += b.pool[key];
  const isWorse = a.breaker.state === "closed" || b.breaker.retryAfterMs > a.breaker.retryAfterMs;
  return {
    ...a,
    pool,
    breaker: isWorse ? b.breaker : a.breaker,
    userBreakers: [a, b].flatMap(({ userBreakers = [] }) => userBreakers),
    lastStart: later(a.lastStart, b.lastStart),
    lastFailure: later(a.lastFailure, b.lastFailure),
  };
}

function later<Event extends { at: number }>(a?: Event, b?: Event): Event | undefined {
  return (a?.at ?? 0) >= (b?.at ?? 0) ? a : b;
}
