import { ignore } from "../async/waiting.ts";
import { allowProgramsFor } from "../environments/host.ts";
import { sql } from "../store/sql.ts";
import type { AgentStatus } from "../workers/status.ts";
import type { Cluster } from "./cluster.ts";
import type { ControlConnection } from "./control-connection.ts";

const RENEWALS_PER_LEASE = 8;
/** The part of a lease for which the node's programs may run. They must be gone before another node takes their files. */
const PROGRAMS_SHARE = 15 / 16;

/** What a node says of itself at each renewal. */
export interface NodeReport {
  url: string;
  draining: boolean;
  agents: AgentStatus[];
}

export interface OtherNode extends NodeReport {
  id: string;
}

/** This node's row in `nodes`. All that a node holds, it holds for as long as that row has not expired. */
export class Lease {
  /** The other live nodes, as of the last renewal. */
  peers: OtherNode[] = [];
  /** On this process's own clock, and early by the time that the renewal took. */
  private validUntil = 0;
  private hasLapsed = false;
  /** When a renewal last came too late to keep the programs from being killed. */
  private lateAt = 0;
  private renewal?: Promise<void>;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly control: ControlConnection,
    private readonly node: string,
    private readonly holder: Pick<Cluster, "report" | "lapsed" | "renewed">,
    /** A node that has not renewed for this long is dead to the others, and stops its own sessions. */
    readonly duration: number,
  ) {}

  async start(): Promise<void> {
    await this.control.query(sql`delete from nodes where expires_at < now() - interval '1 hour'`);
    await this.renew();
    this.timer = setInterval(() => this.renew().catch(ignore), this.duration / RENEWALS_PER_LEASE);
  }

  /** False from when this node's programs may have been killed, until it knows again what it holds. */
  get isSafe(): boolean {
    return !this.hasLapsed && performance.now() < this.validUntil - (1 - PROGRAMS_SHARE) * this.duration;
  }

  /** `time` is by `performance.now`. */
  hasBeenSafeSince(time: number): boolean {
    return this.isSafe && this.lateAt < time;
  }

  /** After a pause or an outage, waits for the attempt to find out what this node still holds. */
  async settled(): Promise<void> {
    if (this.hasLapsed || performance.now() > this.validUntil) await this.renew().catch(ignore);
  }

  renew(): Promise<void> {
    this.noticeLapse();
    this.renewal ??= this.extend().finally(() => {
      this.renewal = undefined;
    });
    return this.renewal;
  }

  /** Tells the others of a change at once, and not at the next renewal. */
  async publish(): Promise<void> {
    await this.renewal?.catch(ignore);
    await this.renew();
    this.control.announce({ type: "nodes" });
  }

  async end(): Promise<void> {
    clearInterval(this.timer);
    await this.renewal?.catch(ignore);
    // Never cleared, so that no later `renew` writes the row again.
    this.renewal = Promise.resolve();
    allowProgramsFor(null);
    await this.control.query(sql`delete from nodes where id = ${this.node}`);
  }

  private noticeLapse(): void {
    if (this.hasLapsed || this.validUntil === 0 || performance.now() <= this.validUntil) return;
    this.hasLapsed = true;
    this.holder.lapsed();
  }

  private async extend(): Promise<void> {
    const askedAt = performance.now();
    const rows = await this.control.query<{ id: string; report: string }>(sql`
      with renewed as (
        insert into nodes (id, expires_at, report)
        values (${this.node}, now() + ${this.duration} * interval '1 ms', ${JSON.stringify(this.holder.report())})
        on conflict (id) do update set expires_at = excluded.expires_at, report = excluded.report)
      select id, report from nodes where expires_at > now() and id <> ${this.node}`);
    this.noticeLapse();
    if (!this.isSafe) this.lateAt = performance.now();
    this.validUntil = askedAt + this.duration;
    allowProgramsFor(askedAt + PROGRAMS_SHARE * this.duration - performance.now());
    this.peers = rows.map(({ id, report }) => ({ ...JSON.parse(report), id }));
    await this.holder.renewed(this.hasLapsed);
    this.hasLapsed = false;
  }
}
