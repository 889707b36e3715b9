import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { DAY } from "../../client/durations.ts";
import type { Run } from "../../client/runs.ts";
import { chore } from "../async/chores.ts";
import { endsWithin } from "../async/waiting.ts";
import type { ConnectionContext } from "../connections/context.ts";
import { Refusal } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { interrupted, shuttingDown } from "../sessions/refusals.ts";
import type { RunRow } from "../store/tables/runs.ts";
import { type User, userRemoved } from "../users/user.ts";
import { ActiveRun, firstSummaries, type Progress } from "./active-run.ts";
import { Callbacks } from "./callbacks.ts";
import { fingerprintOf, type RunRequest, tasksOf } from "./request.ts";
import { readRun } from "./results.ts";

/** What each agent of a run counts for in its user's share of memory, which bounds the runs that nobody waits for. */
const TASK_BYTES = 64 * 1024;
const KEPT_FOR = 7 * DAY;
const MOST_PER_USER = { runs: 10_000, bytes: 256 * 2 ** 20 };
const PRUNE_INTERVAL = 60_000;
const POLL_INTERVAL = 250;
const LAST_WRITES_GRACE = 5000;
const RUN_ID = /^[0-9a-f-]{36}$/;

/** Starts runs, and finds them again on any node and after a restart. */
export class Runs {
  private readonly active = new Map<string, ActiveRun>();
  private readonly unstored = new Map<string, AbortController>();
  private readonly callbacks: Callbacks;
  /** The users who have stored a run since the last pruning. */
  private readonly grown = new Set<string>();
  private readonly upkeep = chore(() => this.catchUp());
  private readonly retention = chore(
    (now) => this.prune(now),
    () => PRUNE_INTERVAL,
  );

  constructor(private readonly context: ConnectionContext) {
    this.callbacks = new Callbacks(context);
  }

  /** Gives the run's id. With a key that the user has sent before, it starts nothing and gives that run's. */
  async start(user: User, request: RunRequest, key?: string, progress?: Progress): Promise<string> {
    const { context } = this;
    const fingerprint = key === undefined ? null : fingerprintOf(request);
    const earlier = key === undefined ? undefined : await context.store.runs.withKey(user.name, key);
    if (earlier?.fingerprint === fingerprint) return earlier.id;
    if (earlier) throw keyReused();
    const tasks = await tasksOf(context, user, request);
    if (context.draining) throw shuttingDown();
    const id = randomUUID();
    const held = context.shares.of(user.name).incoming.reserve(sizeOf(request) + tasks.length * TASK_BYTES);
    try {
      const isFirst = await context.store.runs.create({
        id,
        owner: user.name,
        idempotencyKey: key ?? null,
        fingerprint,
        callbackUrl: request.callbackUrl ?? null,
        summaries: JSON.stringify(firstSummaries(tasks)),
      });
      if (isFirst) {
        const onStored = () => {
          held.release();
          this.active.delete(id);
          this.grown.add(user.name);
          if (request.callbackUrl) this.callbacks.sendDue();
        };
        this.active.set(id, new ActiveRun(context, id, user, tasks, onStored, progress));
        return id;
      }
    } catch (error) {
      held.release();
      throw error;
    }
    // A request with the same key was a moment ahead.
    held.release();
    return this.start(user, request, key);
  }

  /** One of the user's own runs or, for an admin, anyone's. */
  async find(user: User, id: string): Promise<RunRow> {
    const { runs } = this.context.store;
    const row = RUN_ID.test(id) ? await runs.get(id) : undefined;
    if (!row || !(row.owner === user.name || user.admin)) throw runNotFound();
    if (row.state === "done" || this.active.has(id)) return row;
    // Its process may have died since the last sweep.
    await runs.endAbandoned();
    return (await runs.get(id)) ?? row;
  }

  async read(user: User, id: string): Promise<Run> {
    return readRun(this.context, await this.find(user, id));
  }

  /** Waits for the end of the run, on whichever node it is. The signal ends only the wait. */
  async whenDone(user: User, id: string, signal: AbortSignal): Promise<Run> {
    const own = this.active.get(id);
    if (own) return { id, state: "done", results: await own.results };
    for (;;) {
      const row = await this.find(user, id);
      if (row.state === "done" || signal.aborted) return readRun(this.context, row);
      if (this.context.draining) throw leftWaiting();
      await sleep(POLL_INTERVAL);
    }
  }

  /** Cancels the run's turns, on whichever node they are. */
  async cancel(id: string): Promise<void> {
    if (this.cancelHere(id)) return;
    // The holder also finds the request in the table, should it miss the event.
    await this.context.store.runs.askToCancel(id);
    this.context.cluster?.announce({ type: "cancelRun", id });
  }

  /** Lets `cancelUnstored` find a run that has no row, such as an MCP call. Returns its disposer. */
  addUnstored(id: string, cancel: AbortController): () => void {
    this.unstored.set(id, cancel);
    return () => void this.unstored.delete(id);
  }

  /** Cancels such a run, on whichever node it is. */
  cancelUnstored(id: string): void {
    if (!this.cancelHere(id)) this.context.cluster?.announce({ type: "cancelRun", id });
  }

  /** False if the run is not this node's. */
  cancelHere(id: string): boolean {
    this.active.get(id)?.cancel();
    this.unstored.get(id)?.abort();
    return this.active.has(id) || this.unstored.has(id);
  }

  /** Resolves when the runs that this node has now have ended. */
  ended(): Promise<unknown> {
    return Promise.all([...this.active.values()].map((run) => run.results));
  }

  /** What is not stored by the end of this is closed as interrupted, by another node or the next start. */
  async stop(): Promise<void> {
    for (const run of this.active.values()) run.cancel(interrupted());
    await endsWithin(this.ended(), LAST_WRITES_GRACE);
    await this.callbacks.stop();
  }

  sweep(now: number): void {
    for (const run of this.active.values())
      if (!this.context.users.peek(run.user.name)) run.cancel(userRemoved());
    this.retention(now);
    this.upkeep(now);
  }

  /** Deletes the runs that are old, and those past their user's bounds. */
  private async prune(now: number): Promise<void> {
    const { runs } = this.context.store;
    await runs.deleteEndedBefore(now - KEPT_FOR);
    for (const owner of [...this.grown]) {
      this.grown.delete(owner);
      await runs.trim(owner, MOST_PER_USER);
    }
  }

  private async catchUp(): Promise<void> {
    const { store, cluster } = this.context;
    if (cluster && this.active.size > 0)
      for (const { id } of await store.runs.cancelling()) this.cancelHere(id);
    for (const run of this.active.values()) await run.retrySave();
    await store.runs.endAbandoned();
    this.callbacks.sendDue();
  }
}

function runNotFound(): Refusal {
  return new Refusal(
    "run_not_found",
    "You have no run with this id. A run is kept for 7 days after its end.",
  );
}

function keyReused(): Refusal {
  return new Refusal(
    "idempotency_key_reused",
    "You have sent this Idempotency-Key with another body. Send that body, or choose a new key.",
  );
}

function leftWaiting(): Refusal {
  return new Refusal(
    "shutting_down",
    "This node is shutting down, and the run goes on. Send the request again.",
  );
}
