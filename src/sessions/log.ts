import type { IfRunning } from "../cluster/handover.ts";
import { isRefusal, type RpcError } from "../rpc/errors.ts";
import { ignore } from "../rpc/waiting.ts";
import type { SessionRecord } from "../store/sessions.ts";
import type { Reader } from "./client.ts";
import { busy, interrupted, sessionNotFound } from "./refusals.ts";
import type { Session } from "./session.ts";
import { logTurnEnd } from "./turn.ts";
import { LogWriter } from "./writer.ts";

/** One session's log in this process: who reads it, and the claim to write it. */
export class SessionLog {
  /** The attached connections, oldest first. */
  readonly readers = new Set<Reader>();
  /** Present while this gateway holds the claim. */
  writer?: LogWriter;
  /** A write failed, so the stored session may be left in mid-turn, or in this node's name. */
  isUnsettled = false;
  private claiming?: Promise<LogWriter>;
  private releasing?: Promise<void>;

  constructor(private readonly session: Session) {}

  /**
   * Makes this gateway the writer. A turn that the last writer left open is closed first. Another node
   * that holds the session is asked to let go, unless `ifRunning` is null.
   */
  claim(ifRunning: IfRunning | null = "refuse"): Promise<LogWriter> {
    this.claiming ??= this.takeOver(ifRunning).catch((error: unknown) => {
      this.claiming = undefined;
      this.isUnsettled = isRefusal(error, "storage_failed");
      throw error;
    });
    return this.claiming;
  }

  /** Closes a turn that no live gateway is running. */
  async recover(): Promise<void> {
    await this.claim(null).catch((error: unknown) => {
      if (isRefusal(error, "storage_failed")) throw error;
    });
  }

  /** Lets another node take the session, unless it is at work here. */
  release(): void {
    const { writer, session } = this;
    if (!writer?.isIdle || session.residence.isBusy) return;
    session.residence.hibernate();
    this.writer = this.claiming = undefined;
    this.releasing = session.services.store.sessions.release(session.record).catch(() => {
      this.isUnsettled = true;
    });
  }

  /** Reads what other nodes have made of the session. False if it has been deleted. */
  async refresh(): Promise<boolean> {
    if (this.writer) return true;
    const stored = await this.session.services.store.sessions.get(this.session.id);
    if (stored && !this.claiming) this.follow(stored);
    else if (stored) this.committed(stored.head);
    return stored !== undefined;
  }

  /** The log has grown, here or on another node. */
  committed(head: number, entries?: string[]): void {
    const { record, services } = this.session;
    if (head <= record.head) return;
    record.head = head;
    for (const reader of this.readers) reader.advance(head, entries);
    if (entries) services.cluster?.grew(record.id, head);
  }

  /** The claim is gone. The agent is let go too, since what it says could not be kept. */
  failed(error: RpcError): void {
    const { session } = this;
    session.logger.warn({ reason: error.message }, "the session's log cannot be written");
    this.writer = this.claiming = undefined;
    this.isUnsettled = true;
    // The agent may ignore the cancel and go on changing files, so a shared worker must end as well.
    if (session.turn) session.residence.seat?.worker.retire();
    session.turn?.interrupt(error);
    session.residence.hibernate();
  }

  sweep(): void {
    const { turn, residence, services } = this.session;
    if (this.isUnsettled && !turn) this.recover().catch(ignore);
    else if (services.cluster && !residence.seat) this.release();
  }

  private async takeOver(ifRunning: IfRunning | null): Promise<LogWriter> {
    const { session } = this;
    const { store, cluster } = session.services;
    await this.releasing;
    let stored = await store.sessions.claim(session.id);
    if (!stored && cluster && ifRunning === null) throw busy();
    if (!stored && ifRunning) stored = await cluster?.take(session.id, ifRunning);
    if (!stored) throw sessionNotFound();
    const [open] = stored.state === "running" ? await store.log.turns(stored.key, stored.turns) : [];
    this.follow(stored);
    const writer = new LogWriter(store.log, session.record, this);
    this.writer = writer;
    this.isUnsettled = false;
    if (open) {
      logTurnEnd(session, writer, open, { error: interrupted().toJSON() });
      await writer.flushed();
    }
    return writer;
  }

  private follow({ head, ...stored }: SessionRecord): void {
    Object.assign(this.session.record, stored);
    this.session.resetGate();
    this.committed(head);
  }
}
