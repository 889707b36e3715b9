import { isRefusal, logIfFault, type RpcError } from "../../rpc/errors.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Reader } from "../client.ts";
import { type IfRunning, logFields, type SessionContext } from "../context.ts";
import { checkStorageQuota } from "../quotas.ts";
import { busy, interrupted, sessionNotFound } from "../refusals.ts";
import { closeLeftOpen } from "./left-open.ts";
import { LogWriter } from "./writer.ts";

/** One session's record and log in this process: who reads it, and the claim to write it. */
export class SessionLog {
  /** The attached connections, oldest first. */
  readonly readers = new Set<Reader>();
  /** A write failed, so the stored session may be left in mid-turn, or in this node's name. */
  private hasFailed = false;
  private claimed?: LogWriter;
  private claiming?: Promise<LogWriter>;
  private releasing?: Promise<void>;

  constructor(
    readonly record: SessionRecord,
    private readonly context: Pick<SessionContext, "store" | "cluster" | "users" | "logger" | "audit">,
    /** What the agent says can no longer be kept. */
    private readonly onUnwritable: (error: RpcError) => void,
    /** Ends what the last writer left running. `openTurn` is the turn that it left open, which is closed next. */
    private readonly onClaimed: (openTurn?: number) => void,
  ) {}

  /** Present while this gateway holds the claim. */
  get writer(): LogWriter | undefined {
    return this.claimed;
  }

  /** The readers that the agent may ask, oldest first. */
  get ownReaders(): Reader[] {
    return [...this.readers].filter(({ isViewer }) => !isViewer);
  }

  get needsRecovery(): boolean {
    return this.hasFailed;
  }

  /** For the operator, in the gateway's own log. */
  warn(message: string, fields?: object): void {
    this.context.logger.warn({ ...logFields(this.record), ...fields }, message);
  }

  /**
   * Makes this gateway the writer. A turn or a question that the last writer left open is closed first. Another
   * node that holds the session is asked to let go, unless `ifRunning` is null.
   */
  claim(ifRunning: IfRunning | null = "refuse"): Promise<LogWriter> {
    this.claiming ??= this.takeOver(ifRunning).catch((error: unknown) => {
      this.claiming = undefined;
      this.hasFailed = isRefusal(error, "storage_failed");
      throw error;
    });
    return this.claiming;
  }

  /** Closes a turn that no live gateway is running. */
  async recover(): Promise<void> {
    await this.claim(null).catch((error: unknown) => {
      if (isRefusal(error, "storage_failed")) throw error;
      logIfFault(error);
    });
  }

  /** Lets another node take the session, unless a write is under way. */
  release(): void {
    if (!this.claimed?.isIdle) return;
    this.claimed = this.claiming = undefined;
    this.releasing = this.context.store.sessions.release(this.record).catch(() => {
      this.hasFailed = true;
    });
  }

  /** Reads what other nodes have made of the session. False if it has been deleted. */
  async refresh(): Promise<boolean> {
    if (this.claimed) return true;
    const stored = await this.context.store.sessions.get(this.record.id);
    if (stored && !this.claiming) this.follow(stored);
    else if (stored) this.committed(stored.head);
    return stored !== undefined;
  }

  /** Whether the session is `running` with no turn open, on any node. */
  async isVerifying(): Promise<boolean> {
    const { state, key, turns } = this.record;
    return state === "running" && (await this.context.store.log.turns(key, turns))[0]?.lastSeq !== null;
  }

  /** The log has grown, here or on another node. */
  committed(head: number, entries?: string[]): void {
    if (head <= this.record.head) return;
    this.record.head = head;
    for (const reader of this.readers) reader.advance(head, entries);
    if (entries) this.context.cluster?.grew(this.record.id, head);
  }

  /** Stops an agent that has filled its user's storage, in a turn or between turns. */
  checkStorage(): void {
    const user = this.context.users.peek(this.record.owner);
    if (user?.maxStorage === undefined) return;
    checkStorageQuota(this.context.store.sessions, user).catch((error: unknown) =>
      isRefusal(error, "quota_exceeded") ? this.onUnwritable(error) : logIfFault(error),
    );
  }

  /** Nothing more can be written under this claim. */
  failed(error: RpcError): void {
    this.warn("the session's log cannot be written", { reason: error.message });
    this.claimed = this.claiming = undefined;
    this.hasFailed = true;
    this.onUnwritable(error);
  }

  private async takeOver(ifRunning: IfRunning | null): Promise<LogWriter> {
    const { store, cluster } = this.context;
    await this.releasing;
    let stored = await store.sessions.claim(this.record.id);
    if (!stored && cluster && ifRunning === null) throw busy();
    if (!stored && ifRunning) stored = await cluster?.take(this.record.id, ifRunning);
    if (!stored) throw sessionNotFound();
    const [last] = stored.state === "running" ? await store.log.turns(stored.key, stored.turns) : [];
    // The first writer's epoch is 1.
    const leftOpen = stored.epoch > 1 ? await store.audit.leftOpen(stored.id) : [];
    this.follow(stored);
    const writer = new LogWriter(store.log, this.record, this);
    this.claimed = writer;
    this.hasFailed = false;
    this.onClaimed(last?.lastSeq === null ? last.turn : undefined);
    for (const record of leftOpen) closeLeftOpen(record, this.context, writer);
    if (last?.lastSeq === null) writer.endTurn(last, { error: interrupted().toJSON() });
    else if (stored.state === "running") writer.setState("idle");
    await writer.flushed();
    return writer;
  }

  private follow({ head, ...stored }: SessionRecord): void {
    Object.assign(this.record, stored);
    this.committed(head);
  }
}
