import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import type { Core } from "../connections/core.ts";
import { ignore } from "../rpc/waiting.ts";
import { answerChoosing } from "../sessions/approvals.ts";
import { parentIdOf } from "../sessions/child-ids.ts";
import { claimLost } from "../sessions/refusals.ts";
import type { SessionRecord } from "../store/sessions.ts";
import { type AgentStatus, statusOf } from "../workers/status.ts";
import { handOverIdle, type IfRunning, takeFromHolder } from "./handover.ts";
import { Lease, type NodeReport, type Peer } from "./lease.ts";
import { Line, type News } from "./news.ts";
import { SharedApprovals } from "./shared-approvals.ts";
import { SharedRates } from "./shared-rates.ts";
import { addStatus } from "./total-status.ts";

/** Growth is announced together for all sessions, this often at most, in lists that fit a notification. */
const GROWTH_INTERVAL = 20;
const HEADS_PER_NEWS = 120;
const USERS_PER_NEWS = 20;
const HANDOVER_INTERVAL = 50;

/** This node among the others. PostgreSQL does the storing, locking and notifying. */
export class Cluster {
  readonly lease: Lease;
  readonly approvals: SharedApprovals;
  readonly rates = new SharedRates();
  /** Signs what nodes forward to each other. Whoever can read the database is trusted with it anyway. */
  secret = "";
  private readonly line: Line;
  private readonly grown = new Map<string, number>();
  private url = "";
  private upkeep?: Promise<unknown>;
  private handover?: NodeJS.Timeout;

  constructor(
    private readonly core: Core,
    readonly node: string,
    database: string,
  ) {
    this.line = new Line(database, node, this);
    this.lease = new Lease(this.line, node, this);
    this.approvals = new SharedApprovals(core.store.db, this.line);
  }

  /** The nodes that take new work. */
  get servingPeers(): Peer[] {
    return this.lease.peers.filter((peer) => !peer.draining && peer.url !== "");
  }

  async join(): Promise<void> {
    await this.line.query(
      "insert into cluster values (true, $1) on conflict do nothing",
      randomBytes(32).toString("hex"),
    );
    const [row] = await this.line.query<{ secret: string }>("select secret from cluster");
    this.secret = row?.secret ?? "";
    await this.lease.start();
  }

  /** Call once the port is known. */
  async advertise(port: number): Promise<void> {
    const { host, nodeUrl } = this.core.config;
    const address = ["0.0.0.0", "::"].includes(host)
      ? ((await this.line.localAddress()) ?? hostname())
      : host;
    this.url = nodeUrl ?? `http://${address.includes(":") ? `[${address}]` : address}:${port}`;
    await this.lease.publish();
  }

  async beginDrain(): Promise<void> {
    await this.lease.publish().catch(ignore);
    this.handover = setInterval(
      () => this.servingPeers.length > 0 && handOverIdle(this.core),
      HANDOVER_INTERVAL,
    );
  }

  async leave(): Promise<void> {
    clearInterval(this.handover);
    this.announceGrowth();
    this.line.announce({ type: "nodes" });
    await this.lease.end().catch(ignore);
    this.line.close();
  }

  totalStatus(own: AgentStatus): AgentStatus {
    const elsewhere = this.lease.peers.flatMap((peer) => peer.agents);
    return elsewhere.filter(({ name }) => name === own.name).reduce(addStatus, own);
  }

  announce(news: News): void {
    this.line.announce(news);
  }

  take(sessionId: string, ifRunning: IfRunning): Promise<SessionRecord | undefined> {
    return takeFromHolder(this.core, this.line, sessionId, ifRunning);
  }

  grew(sessionId: string, head: number): void {
    if (this.lease.peers.length === 0) return;
    if (this.grown.size === 0) setTimeout(() => this.announceGrowth(), GROWTH_INTERVAL);
    this.grown.set(sessionId, head);
  }

  hear(news: News): void {
    const { sessions, users } = this.core;
    const session = "sessionId" in news ? sessions.peek(parentIdOf(news.sessionId)) : undefined;
    if (news.type === "grew") for (const [id, head] of news.heads) sessions.peek(id)?.log.committed(head);
    else if (news.type === "cancel" && session?.writer) session.cancelHere({ sessionId: news.sessionId });
    else if (news.type === "release") session?.log.release();
    else if (news.type === "deleted" && session) sessions.forget(session);
    else if (news.type === "unattended" && session) this.approvals.mirror(session).catch(ignore);
    else if (news.type === "answered")
      session?.questions.answer(news.id, answerChoosing(news.optionId, news.by));
    else if (news.type === "settled") this.approvals.settled(news.id);
    else if (news.type === "nodes") this.lease.renew().catch(ignore);
    else if (news.type === "spent") {
      for (const [name, count] of news.requests) {
        const user = users.find(name);
        if (user) this.rates.takenElsewhere(user, count);
      }
    }
  }

  catchUp(): void {
    this.readWatchedLogs().catch(ignore);
  }

  report(): NodeReport {
    return { url: this.url, draining: this.core.draining, agents: this.core.pools.all().map(statusOf) };
  }

  lapsed(): void {
    this.core.logger.error("this node's lease has run out, so it stops its sessions");
    for (const session of this.core.sessions.loaded()) session.writer?.fail(claimLost());
  }

  async renewed(afterLapse: boolean): Promise<void> {
    if (afterLapse) await this.core.connections.dropTakenOver();
    const spent = this.rates.report();
    while (spent.length > 0) this.announce({ type: "spent", requests: spent.splice(0, USERS_PER_NEWS) });
    const chores = () => [this.core.sessions.recover(), this.approvals.tidy(), this.readWatchedLogs()];
    if (this.core.draining) return;
    this.upkeep ??= Promise.allSettled(chores()).finally(() => {
      this.upkeep = undefined;
    });
  }

  /** News makes watching quick. This makes it certain. */
  private async readWatchedLogs(): Promise<void> {
    const { sessions, store } = this.core;
    const watched = [...sessions.loaded()].filter(({ log }) => !log.writer && log.readers.size > 0);
    if (watched.length === 0) return;
    const heads = await store.db.read<{ id: string; head: number | null }>(
      `select id, (select max(last_seq) from log where session = key) as head
       from sessions where key = any (string_to_array(?1, ',')::bigint[])`,
      watched.map(({ record }) => record.key).join(),
    );
    for (const { id, head } of heads) sessions.peek(id)?.log.committed(head ?? 0);
  }

  private announceGrowth(): void {
    const heads = [...this.grown];
    this.grown.clear();
    while (heads.length > 0) this.announce({ type: "grew", heads: heads.splice(0, HEADS_PER_NEWS) });
  }
}
