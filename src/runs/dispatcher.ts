import { EventEmitter } from "node:events";
import { LRUCache } from "lru-cache";
import { sharedPass } from "../async/shared-pass.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { OtherNodes } from "../sessions/context.ts";
import { interrupted, shuttingDown } from "../sessions/refusals.ts";
import type { RunRow } from "../store/tables/runs.ts";
import type { Pools } from "../workers/pools.ts";
import { type ActiveContext, ActiveRun, type Progress } from "./active-run.ts";
import { followUpOf, lineOf } from "./line.ts";
import { misplacedFollowUp, type NodeState, nextRun, type PoolPlace, type UserLoad } from "./next-run.ts";
import { errorOf } from "./results.ts";
import { RunRecord } from "./run-record.ts";
import { StoragePauses } from "./storage-pauses.ts";

export interface DispatcherContext extends ActiveContext {
  readonly pools: Pools;
  readonly cluster?: ActiveContext["cluster"] &
    Pick<OtherNodes, "announce"> & { readonly servingPeers: unknown[] };
}

/** Takes runs from the queue while this node has room, and puts back or ends those that have lost their process. */
export class Dispatcher {
  readonly active = new Map<string, ActiveRun>();
  /** The runs whose callers wait on this node. Only it may take them. */
  readonly callers = new Map<string, { progress?: Progress }>();
  /** Emits a run's id when it has left the queue here, or has ended without that. */
  readonly changes = new EventEmitter().setMaxListeners(0);
  private readonly servedAt = new LRUCache<string, number>({ max: 10_000 });
  private readonly pauses = new StoragePauses();
  /** False when the queue was empty at the last look, so that a turn's end costs no query. */
  private hasWaiting = false;
  private isRecoveryDue = false;
  private mustTellOthers = false;
  /** Recovery and dispatch take turns, so that a run which is being taken does not look lost. */
  private readonly pass = sharedPass(() => this.work().catch(logIfFault));

  constructor(private readonly context: DispatcherContext) {
    context.events.on("freed", () => this.hasWaiting && this.pass());
  }

  /** The other nodes are told only if runs are left that this one has no room for. */
  dispatch({ tellsOtherNodes = false } = {}): Promise<void> {
    this.mustTellOthers ||= tellsOtherNodes;
    return this.pass();
  }

  /** Also dispatches. */
  recover(): Promise<void> {
    this.isRecoveryDue = true;
    return this.pass();
  }

  /** Ends a run that no process works on. False if one has taken it meanwhile. */
  async cancelIdle(row: RunRow): Promise<boolean> {
    const record = new RunRecord(this.context, row);
    await record.endTasks({ stopReason: "cancelled" });
    return this.settle(record);
  }

  private async work(): Promise<void> {
    const { cluster } = this.context;
    if (this.isRecoveryDue) await this.recoverLost().catch(logIfFault);
    while (await this.advance());
    if (this.mustTellOthers && this.hasWaiting) cluster?.announce({ type: "runs" });
    this.mustTellOthers = false;
  }

  /** Takes one run from the queue, or moves one within it. False if there is nothing to do. */
  private async advance(): Promise<boolean> {
    const { store, cluster, draining } = this.context;
    const heads = await store.runQueue.heads();
    this.hasWaiting = heads.length > 0;
    if (!this.hasWaiting || draining || cluster?.lease.isSafe === false) return false;
    const node = await this.nodeState(heads);
    const misplaced = misplacedFollowUp(heads, node);
    if (misplaced) await store.runQueue.moveToLine(misplaced.row, misplaced.line);
    const next = misplaced ? undefined : nextRun(heads, node);
    if (!next) return misplaced !== undefined;
    const row = await store.runQueue.take({ ...next.row, line: followUpOf(next.row)?.line ?? next.row.line });
    if (row) this.start(row, next.wants, next.row.startedAt === null);
    return true;
  }

  private async nodeState(heads: RunRow[]): Promise<NodeState> {
    const { users, pools, shares, sessions, cluster, store } = this.context;
    const hasFollowUps = heads.some((head) => lineOf(head).whenBusy);
    const linesAtWork = new Set(hasFollowUps ? await store.runQueue.linesAtWork() : []);
    const running = new Map<string, number>();
    for (const { record } of this.active.values())
      running.set(record.row.owner, (running.get(record.row.owner) ?? 0) + 1);
    const loadOf = (user: string): UserLoad => ({
      running: running.get(user) ?? 0,
      servedAt: this.servedAt.get(user) ?? 0,
      isPaused: this.pauses.isOn(user),
    });
    return {
      ...{ users, pools, shares, sessions, linesAtWork, loadOf },
      hasPeers: Boolean(cluster?.servingPeers.length),
      isAwaited: (id) => this.callers.has(id),
    };
  }

  private start(row: RunRow, wants: (PoolPlace | undefined)[], isFirstTime: boolean): void {
    const { context, active, callers } = this;
    const { id, owner, createdAt, isDetached } = row;
    for (const want of wants) want?.pool.runPlaces.take(want.place);
    for (const want of isFirstTime ? wants : [])
      if (want) context.events.emit("run", { agent: want.pool.agent.name, waitedMs: Date.now() - createdAt });
    this.servedAt.set(owner, performance.now());
    const takenAt = Date.now();
    const onSettled = () => {
      this.pauses.note(owner, takenAt, run.hasStorageFailed);
      if (active.get(id) === run) active.delete(id);
      // It may be back in the queue, or have held up a follow-up.
      if (!run.record.isComplete || lineOf(row).whenBusy) void this.dispatch({ tellsOtherNodes: true });
    };
    const run = new ActiveRun(
      context,
      new RunRecord(context, row),
      wants,
      onSettled,
      callers.get(id)?.progress,
    );
    // It has been put back by another node, which took this one for dead.
    active.get(id)?.cancel(interrupted());
    active.set(id, run);
    if (!isDetached && !callers.has(id)) run.cancel();
    this.changes.emit(id);
  }

  private async recoverLost(): Promise<void> {
    const { store, draining } = this.context;
    this.isRecoveryDue = false;
    const working = new Set(this.active.keys());
    const lost = await store.runQueue.abandoned();
    for (const { id, epoch, state } of await store.runQueue.ours()) {
      if (state === "cancelling") this.active.get(id)?.cancel();
      // A write that was reported as failed may still have been committed, and left a run in this process's name.
      if (state === "queued" ? draining || !this.callers.has(id) : !working.has(id)) lost.push({ id, epoch });
    }
    for (const { id, epoch } of lost) {
      const row = await store.runs.get(id);
      // Another node may have recovered it meanwhile.
      if (row?.epoch === epoch && row.state !== "done" && row.node !== "") await this.recoverOne(row);
    }
  }

  private async recoverOne(row: RunRow): Promise<void> {
    const { store } = this.context;
    this.mustTellOthers = true;
    if (row.state === "cancelling") return void (await this.cancelIdle(row));
    if (row.state === "queued" && row.isDetached) return store.runQueue.unpin(row.id);
    const record = new RunRecord(this.context, row);
    const error = errorOf(row.state === "queued" ? shuttingDown() : interrupted());
    await record.endTasks({ error }, (state) => record.mayGoOn(state));
    await this.settle(record);
  }

  private async settle(record: RunRecord): Promise<boolean> {
    const isOurs = await record.settle();
    this.changes.emit(record.row.id);
    return isOurs;
  }
}
