import type { EventEmitter } from "node:events";
import { limitFunction } from "p-limit";
import type { Logger } from "pino";
import type { Run, RunResult } from "../../client/runs.ts";
import { runDone } from "../notifications/messages.ts";
import type { Notifications } from "../notifications/notifications.ts";
import type { GatewayEvents } from "../sessions/context.ts";
import type { Store } from "../store/store.ts";
import type { SavedProgress } from "../store/tables/run-queue.ts";
import type { RunRow } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { completed, isComplete, runOf, summariesOf, summaryOf, type TaskState, wholeOf } from "./results.ts";

/** A run that brings its gateway down must not do so for ever. */
const MAX_INTERRUPTIONS = 2;
/** A push that was cut short may have arrived, and only another try can tell. */
const MAX_INTERRUPTIONS_AT_PUSH = 5;

export interface RecordContext {
  readonly store: Store;
  readonly shares: Shares;
  readonly notifications: Notifications;
  readonly events: EventEmitter<GatewayEvents>;
  readonly logger: Logger;
}

/** What is stored of a run that has yet to end. Every run ends here, however it came to that. */
export class RunRecord {
  readonly summaries: TaskState[];
  private readonly unsaved = new Map<number, TaskState>();
  /** One at a time, so that an older state never overwrites a newer one. */
  private readonly write = limitFunction(
    async (store: (progress: SavedProgress) => Promise<boolean>) => {
      const written = [...this.unsaved];
      const results = written.map(([position, state]) => ({
        position,
        sessionId: state.sessionId ?? null,
        result: JSON.stringify(state),
      }));
      const isOurs = await store({ summaries: JSON.stringify(this.summaries), results });
      for (const [position, state] of written)
        if (this.unsaved.get(position) === state) this.unsaved.delete(position);
      return isOurs;
    },
    { concurrency: 1 },
  );

  constructor(
    private readonly context: RecordContext,
    readonly row: RunRow,
  ) {
    this.summaries = summariesOf(row);
  }

  get isComplete(): boolean {
    return this.summaries.every(isComplete);
  }

  /** Where a task was when it was last stored. */
  async stateOf(position: number, summary: TaskState): Promise<TaskState> {
    const { store, shares } = this.context;
    return hasWhole(summary) ? wholeOf(store.runs, shares, this.row, position, summary) : { ...summary };
  }

  /** Whether a task that was cut short in this state is taken up again. With no checkout, a turn's effects are unknown. */
  async mayGoOn({ phase, sessionId = "", promptId }: TaskState): Promise<boolean> {
    const { isDetached, interruptions, repository } = this.row;
    if (!isDetached) return false;
    if (phase === "queued") return true;
    if (interruptions >= (phase === "push" ? MAX_INTERRUPTIONS_AT_PUSH : MAX_INTERRUPTIONS)) return false;
    if (repository !== null || promptId === undefined) return true;
    const session = await this.context.store.sessions.get(sessionId);
    return session !== undefined && !session.details.promptIds?.includes(promptId);
  }

  /** It is stored by the next `save` or `settle`. */
  note(position: number, state: TaskState): void {
    this.summaries[position] = summaryOf(state);
    if (hasWhole(state)) this.unsaved.set(position, { ...state });
  }

  /** Ends the unfinished tasks in this way, less those that `isSpared`. */
  async endTasks(
    ending: Partial<RunResult>,
    isSpared?: (state: TaskState) => Promise<boolean>,
  ): Promise<void> {
    for (const [position, summary] of this.summaries.entries()) {
      if (isComplete(summary) || (await isSpared?.(summary))) continue;
      this.note(
        position,
        completed({ ...(await this.stateOf(position, summary)), stopReason: null, ...ending }),
      );
    }
  }

  /** False when another node has taken the run for abandoned. */
  save(): Promise<boolean> {
    return this.write((progress) => this.context.store.runQueue.save(this.row, progress));
  }

  /** Ends the run if all its tasks have ended, and otherwise puts it back in the queue. False as for `save`. */
  settle(): Promise<boolean> {
    return this.isComplete ? this.end() : this.putBack();
  }

  private async putBack(): Promise<boolean> {
    const { row, context } = this;
    const hasOnlyWaited = this.summaries.every(
      (summary) => isComplete(summary) || summary.phase === "queued",
    );
    const interruptions = row.interruptions + Number(!hasOnlyWaited);
    const isOurs = await this.write((progress) =>
      context.store.runQueue.putBack(row, progress, interruptions),
    );
    if (isOurs)
      context.logger.warn({ user: row.owner, run: row.id, interruptions }, "a run is back in the queue");
    return isOurs;
  }

  private async end(): Promise<boolean> {
    const { row, summaries } = this;
    const { store, notifications } = this.context;
    const isRetry = row.endedAt !== null;
    const at = row.endedAt ?? Date.now();
    Object.assign(row, { state: "done", endedAt: at });
    const run = runOf(row, summaries);
    const along = notifications.isWanted("run.done") ? notifications.insertions(runDone(run)) : [];
    const ending = { at, outcomes: summaries.map(({ outcome }) => outcome), along };
    const isWritten = await this.write((progress) => store.runQueue.end(row, progress, ending));
    // The last try may have been committed, though it was reported as failed.
    const isOurs = isWritten || (isRetry && (await store.runs.get(row.id))?.endedAt === at);
    if (isOurs) this.report(run);
    return isOurs;
  }

  private report({ id, user, repository, schedule, results }: Run): void {
    const { logger, events } = this.context;
    const { createdAt, startedAt, endedAt } = this.row;
    const waitedMs = (startedAt ?? endedAt ?? createdAt) - createdAt;
    const brief = results.map(
      ({ agent, sessionId: session, outcome, error, attempts, durationMs, pushed }) => {
        return { agent, session, outcome, error: error?.code, attempts, durationMs, pushed };
      },
    );
    logger.info({ user, run: id, repository, schedule, waitedMs, results: brief }, "run ended");
    for (const { agent, outcome = "" } of results) events.emit("run", { agent, outcome });
    events.emit("runEnded", this.row);
  }
}

/** Until its first turn has ended, a task's summary is all of it. */
function hasWhole(state: TaskState): boolean {
  return state.stopReason !== null || state.error !== undefined;
}
