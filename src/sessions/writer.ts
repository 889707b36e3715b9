import { type RpcError, toRpcError } from "../rpc/errors.ts";
import { Deferred, ignore } from "../rpc/waiting.ts";
import { afterInput } from "../store/after-input.ts";
import type { Batch, LogTable, TurnRow } from "../store/log.ts";
import type { SessionRecord } from "../store/sessions.ts";
import { claimLost } from "./refusals.ts";

interface WriterOwner {
  committed(head: number, entries: string[]): void;
  /** Nothing more can be written under this claim. */
  failed(error: RpcError): void;
}

interface OpenBatch extends Omit<Batch, "lastSeq"> {
  done?: Deferred;
}

/**
 * Appends to one session's log under one claim. What is added together is committed together, and
 * readers hear of it only then. After a failure it takes nothing more, so the log has no holes.
 */
export class LogWriter {
  /** Characters that have been added and not yet committed. */
  backlog = 0;
  /** The seq of the last entry added. */
  lastSeq: number;
  private open?: OpenBatch;
  private inFlight?: OpenBatch;
  private failure?: RpcError;

  constructor(
    private readonly table: LogTable,
    private readonly record: SessionRecord,
    private readonly owner: WriterOwner,
  ) {
    this.lastSeq = record.head;
  }

  get isIdle(): boolean {
    return !this.open && !this.inFlight;
  }

  add(entry: string): void {
    if (this.failure) return;
    this.batch().entries.push(entry);
    this.lastSeq++;
    this.backlog += entry.length;
    this.record.bytes += entry.length;
  }

  markTurn(turn: TurnRow): void {
    const batch = this.batch();
    batch.turns.push(turn);
    batch.changed ??= "summary";
    this.record.updatedAt = Date.now();
  }

  /** Saves the session's record with the next batch. */
  saveRecord(): void {
    this.batch().changed = "details";
  }

  /** Resolves when all that has been added is committed and has been handed to the readers. */
  flushed(): Promise<void> {
    if (this.failure) return Promise.reject(this.failure);
    const last = this.open ?? this.inFlight;
    if (!last) return Promise.resolve();
    last.done ??= new Deferred();
    return last.done.promise;
  }

  /** Ends the claim from outside. */
  fail(error: RpcError): void {
    if (this.failure) return;
    this.failure = error;
    for (const batch of [this.inFlight, this.open]) {
      batch?.done?.promise.catch(ignore);
      batch?.done?.reject(error);
    }
    this.owner.failed(error);
  }

  private batch(): OpenBatch {
    if (!this.open) {
      this.open = { entries: [], turns: [] };
      if (!this.inFlight) afterInput(() => void this.commit());
    }
    return this.open;
  }

  private async commit(): Promise<void> {
    while (this.open && !this.failure) {
      const batch = this.open;
      const { lastSeq, backlog } = this;
      this.inFlight = batch;
      this.open = undefined;
      try {
        if (!(await this.table.append(this.record, { ...batch, lastSeq }))) throw claimLost();
      } catch (error) {
        return this.fail(toRpcError(error));
      }
      this.backlog -= backlog;
      this.owner.committed(lastSeq, batch.entries);
      batch.done?.resolve();
    }
    this.inFlight = undefined;
  }
}
