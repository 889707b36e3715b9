import { setMaxListeners } from "node:events";
import { type Run, type RunResult, wentWell } from "../../client/runs.ts";
import { Throttle } from "../async/throttle.ts";
import { logIfFault, type Refusal, RpcError } from "../rpc/errors.ts";
import { claimLost } from "../sessions/refusals.ts";
import { userRemoved } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import type { PoolPlace } from "./next-run.ts";
import { readRequest, tasksOf } from "./request.ts";
import { completed, errorOf, isComplete, runOf, type TaskState } from "./results.ts";
import type { RecordContext, RunRecord } from "./run-record.ts";
import { runTask, type Task, type TaskContext, type Watcher } from "./task.ts";
import { Timeline } from "./timeline.ts";

/** Each report of a checkout's progress is a write, so a quick checkout makes none. */
const PROGRESS_INTERVAL = 1000;
/** The errors that are about the gateway, and say nothing about the task. */
const INTERRUPTIONS = new Set<unknown>(["turn_interrupted", "storage_failed", "shutting_down"]);

/** For a caller who is told of a run as it goes. */
export type Progress = (index: number) => Pick<Watcher, "onCheckout" | "onUpdate"> & {
  onResult?(result: RunResult): void;
};

export interface ActiveContext extends TaskContext, RecordContext {
  readonly users: Users;
  readonly cluster?: {
    readonly lease: { readonly isSafe: boolean; hasBeenSafeSince(time: number): boolean };
  };
}

/** A run that this process has taken from the queue, until its end or its way back there is stored. */
export class ActiveRun {
  /** Resolves once storing that has been tried. It has the whole run, if that has ended and all of it was done here. */
  readonly ended: Promise<Run | undefined>;
  hasStorageFailed = false;
  private state: "working" | "unsettled" | "settled" = "working";
  private readonly stop = new AbortController();
  private readonly takenAt = performance.now();
  private tasks?: Promise<Task[]>;

  constructor(
    private readonly context: ActiveContext,
    readonly record: RunRecord,
    /** By position. A task with none needs no worker, or has an agent that is not there. */
    private readonly places: (PoolPlace | undefined)[],
    private readonly onSettled: () => void,
    private readonly progress?: Progress,
  ) {
    setMaxListeners(0, this.stop.signal);
    this.ended = this.run();
  }

  /** With a refusal, the tasks that have not ended get it as their error. */
  cancel(reason?: Refusal): void {
    this.stop.abort(reason);
  }

  /** Tries again to store what the database could not take. */
  async retrySettling(): Promise<void> {
    if (this.state === "unsettled") await this.settle();
  }

  private async run(): Promise<Run | undefined> {
    const { record } = this;
    using memory = this.context.shares.of(record.row.owner).incoming.reserve();
    memory.set(record.row.requestSize);
    const results = await Promise.all(
      record.summaries.map((summary, position) =>
        isComplete(summary) ? undefined : this.carryOut(position, summary),
      ),
    );
    const isOurs = await this.settle();
    const ended = results.filter((result) => result !== undefined);
    return isOurs !== false && ended.length === results.length
      ? runOf({ ...record.row, callbackState: null }, ended)
      : undefined;
  }

  /** Undefined if the task was cut short, and will be taken up again. */
  private async carryOut(position: number, first: TaskState): Promise<RunResult | undefined> {
    const { record } = this;
    const held = this.places[position];
    const progress = this.progress?.(position);
    const timeline = new Timeline();
    let last = first;
    const lines = new Throttle(PROGRESS_INTERVAL, (line: RunResult["progress"]) => {
      record.note(position, { ...last, steps: timeline.enter("checkout", last), progress: line });
      record.save().catch(logIfFault);
    });
    const onCheckout: Watcher["onCheckout"] = (report, state) => {
      lines.add({ step: report.step, text: report.text });
      progress?.onCheckout?.(report, state);
    };
    const onStep = async (state: TaskState) => {
      lines.clear();
      last = { ...state, steps: timeline.enter(state.phase ?? "turn", state), progress: undefined };
      // While its prompt waits in a busy session, the place is of more use to another run.
      if (state.phase === "queued") this.leave(held);
      else held?.pool.runPlaces.take(held.place);
      record.note(position, last);
      if (!(await record.save())) throw claimLost();
    };
    const own = await this.resume(position, first, timeline, {
      ...progress,
      onCheckout,
      signal: this.stop.signal,
      onStep,
      onIdle: () => this.leave(held),
    }).catch((error: unknown) => completed({ ...first, stopReason: null, error: errorOf(error) }));
    lines.clear();
    const ending = this.mayHaveBeenKilled(own) ? completed({ ...own, error: errorOf(claimLost()) }) : own;
    const result = { ...ending, steps: timeline.end(ending) };
    this.leave(held);
    this.hasStorageFailed ||= result.error?.code === "storage_failed";
    const wasInterrupted = !this.isCancelled && INTERRUPTIONS.has(result.error?.code);
    if (wasInterrupted && (await record.mayGoOn(last).catch(logIfFault))) return undefined;
    record.note(position, result);
    if (!record.isComplete) await record.save().catch(logIfFault);
    progress?.onResult?.(result);
    return result;
  }

  private async resume(
    position: number,
    summary: TaskState,
    timeline: Timeline,
    watcher: Watcher,
  ): Promise<RunResult> {
    const { context, record } = this;
    const state = await record.stateOf(position, summary);
    timeline.resume(state);
    const user = context.users.find(record.row.owner);
    if (!user) throw userRemoved();
    this.tasks ??= this.readTasks();
    const task = (await this.tasks)[position];
    if (!task) throw claimLost();
    if (task.repository !== undefined && state.sessionId === undefined) timeline.enter("checkout", state);
    return runTask(context, user, { ...task, hasPoolPlace: true }, watcher, state);
  }

  private async readTasks(): Promise<Task[]> {
    const { store, shares } = this.context;
    const request = await readRequest(store.runQueue, shares, this.record.row);
    return request ? tasksOf(request) : [];
  }

  private get isCancelled(): boolean {
    const { aborted, reason } = this.stop.signal;
    return aborted && !(reason instanceof RpcError);
  }

  /** A node's programs are killed when its lease is about to run out, which can look like any failure. */
  private mayHaveBeenKilled(result: RunResult): boolean {
    if (this.isCancelled || wentWell(result) || INTERRUPTIONS.has(result.error?.code)) return false;
    return this.context.cluster?.lease.hasBeenSafeSince(this.takenAt) === false;
  }

  private leave(held: PoolPlace | undefined): void {
    held?.pool.runPlaces.leave(held.place);
    this.context.events.emit("freed");
  }

  /** Undefined if the database could not take it. */
  private async settle(): Promise<boolean | undefined> {
    this.state = "working";
    const isOurs = await this.record.settle().catch(logIfFault);
    this.state = isOurs === undefined ? "unsettled" : "settled";
    if (this.state === "settled") this.onSettled();
    return isOurs;
  }
}
