import { GATEWAY } from "../../../client/methods.ts";
import { afterInput } from "../../async/after-input.ts";
import { Deferred } from "../../async/waiting.ts";
import { type Outcome, type RpcError, reasonOf, toRpcError } from "../../rpc/errors.ts";
import type { Params } from "../../rpc/message.ts";
import type { Batch, LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord, SessionState } from "../../store/tables/sessions.ts";
import { claimLost } from "../refusals.ts";
import { noticeEntry } from "./entries.ts";
import type { SessionLog } from "./log.ts";

const SIZE_STEP = 256 * 1024;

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
  private lastSeq: number;
  private bytesAtLastStep: number;
  private open?: OpenBatch;
  private inFlight?: OpenBatch;
  private failure?: RpcError;

  constructor(
    private readonly table: LogTable,
    private readonly record: SessionRecord,
    private readonly owner: Pick<SessionLog, "committed" | "checkStorage" | "failed">,
  ) {
    this.lastSeq = record.head;
    this.bytesAtLastStep = record.bytes;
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

  /** `origin` names the request that starts it. Its prompt follows as entries. */
  startTurn(origin: string, notice: Params): TurnRow {
    const { record } = this;
    const row = { turn: ++record.turns, firstSeq: this.lastSeq + 1, lastSeq: null, origin };
    const { id: sessionId, title } = record;
    this.add(
      noticeEntry(GATEWAY.turnStarted, { sessionId, turn: row.turn, at: Date.now(), title, ...notice }),
    );
    record.bytes += origin.length;
    this.markTurn(row, "running");
    return row;
  }

  endTurn(row: TurnRow, outcome: Outcome, about: Params = {}): void {
    const notice = { sessionId: this.record.id, turn: row.turn, at: Date.now(), ...about, ...outcome };
    this.add(noticeEntry(GATEWAY.turnEnded, notice));
    const wasCutShort = outcome.error && reasonOf(outcome.error) === "turn_interrupted";
    this.markTurn({ ...row, lastSeq: this.lastSeq }, wasCutShort ? "interrupted" : "idle");
  }

  /** A session is `running` during a turn, and during a `verify`. */
  setState(state: SessionState): void {
    this.batch().changed ??= "summary";
    this.record.state = state;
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
    for (const batch of [this.inFlight, this.open]) batch?.done?.reject(error);
    this.owner.failed(error);
  }

  private markTurn(turn: TurnRow, state: SessionState): void {
    this.batch().turns.push(turn);
    this.setState(state);
    this.record.updatedAt = Date.now();
  }

  private batch(): OpenBatch {
    if (!this.open) {
      this.open = { entries: [], turns: [] };
      if (!this.inFlight) afterInput(() => void this.commit());
    }
    return this.open;
  }

  /** Counts the details as stored bytes too. True if the size has grown by a step, and is saved with this batch. */
  private measure(batch: OpenBatch): boolean {
    const { record } = this;
    if (batch.changed === "details") {
      const size = JSON.stringify(record.details).length;
      record.bytes += size - (record.details.size ?? 0);
      Object.assign(record.details, { size });
    }
    if (record.bytes - this.bytesAtLastStep < SIZE_STEP) return false;
    this.bytesAtLastStep = record.bytes;
    batch.changed ??= "summary";
    return true;
  }

  private async commit(): Promise<void> {
    while (this.open && !this.failure) {
      const batch = this.open;
      const { lastSeq, backlog } = this;
      this.inFlight = batch;
      this.open = undefined;
      const isStep = this.measure(batch);
      try {
        if (!(await this.table.append(this.record, { lastSeq, ...batch }))) throw claimLost();
      } catch (error) {
        return this.fail(toRpcError(error));
      }
      this.backlog -= backlog;
      this.owner.committed(lastSeq, batch.entries);
      if (isStep) this.owner.checkStorage();
      batch.done?.resolve();
    }
    this.inFlight = undefined;
  }
}
