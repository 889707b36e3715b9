import { setMaxListeners } from "node:events";
import { limitFunction } from "p-limit";
import type { RunResult } from "../../client/runs.ts";
import { logIfFault, type Refusal } from "../rpc/errors.ts";
import { claimLost } from "../sessions/refusals.ts";
import type { RunTable } from "../store/tables/runs.ts";
import type { User } from "../users/user.ts";
import { blankResult, summaryOf } from "./results.ts";
import type { Task, Watcher } from "./task.ts";

/** For a caller who is told of a run as it goes. */
export type Progress = (index: number) => Pick<Watcher, "onCheckout" | "onUpdate"> & {
  onResult?(result: RunResult): void;
};

/** A run that this process is carrying out, until all of it is stored. */
export class ActiveRun {
  /** Resolves once the end of the run is stored, or storing it has failed once. */
  readonly results: Promise<RunResult[]>;
  private readonly stop = new AbortController();
  private readonly summaries: RunResult[];
  private readonly unsaved = new Map<number, RunResult>();
  private unfinished: number;
  /** One at a time, so that an older state never overwrites a newer one. */
  private readonly save = limitFunction(() => this.write(), { concurrency: 1 });

  constructor(
    private readonly table: RunTable,
    private readonly runTask: (task: Task, watcher: Watcher) => Promise<RunResult>,
    readonly id: string,
    readonly user: User,
    tasks: Task[],
    private readonly onStored: () => void,
    progress?: Progress,
  ) {
    setMaxListeners(0, this.stop.signal);
    this.summaries = firstSummaries(tasks);
    this.unfinished = tasks.length;
    this.results = Promise.all(tasks.map((task, index) => this.carryOut(task, index, progress?.(index))));
  }

  /** With a refusal, the turns that have not ended get it as their error. */
  cancel(reason?: Refusal): void {
    this.stop.abort(reason);
  }

  /** Tries again to store what the database could not take. */
  async retrySave(): Promise<void> {
    if (this.unsaved.size > 0) await this.save().catch(logIfFault);
  }

  private async carryOut(task: Task, index: number, progress?: ReturnType<Progress>): Promise<RunResult> {
    const result = await this.runTask(task, {
      ...progress,
      signal: this.stop.signal,
      // Stored before the prompt is sent, so that after a crash the run names every session that did anything.
      onSession: async (opened) => {
        this.summaries[index] = summaryOf(opened);
        if (!(await this.save())) throw claimLost();
      },
    });
    this.unsaved.set(index, result);
    await this.save().catch(logIfFault);
    progress?.onResult?.(result);
    return result;
  }

  private async write(): Promise<boolean> {
    const ended = [...this.unsaved];
    for (const [index, result] of ended) {
      await this.table.addResult(this.id, index, result.sessionId ?? null, JSON.stringify(result));
      this.summaries[index] = summaryOf(result);
    }
    const isLast = ended.length === this.unfinished;
    const isOurs = await this.table.saveSummaries(this.id, JSON.stringify(this.summaries), { isLast });
    for (const [index] of ended) this.unsaved.delete(index);
    this.unfinished -= ended.length;
    if (isLast) this.onStored();
    return isOurs;
  }
}

export function firstSummaries(tasks: Task[]): RunResult[] {
  return tasks.map(({ agent = "", sessionId }) => summaryOf(blankResult(agent, sessionId)));
}
