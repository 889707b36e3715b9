import { hash } from "node:crypto";
import { once } from "node:events";
import type { Run, RunResult } from "../../client/runs.ts";
import { chore, singleFlight } from "../async/chores.ts";
import { Deadline, endsWithin, ignore, onAbort } from "../async/waiting.ts";
import type { Config } from "../config/schema.ts";
import { logIfFault, Refusal } from "../rpc/errors.ts";
import { canonicalJson } from "../rpc/message.ts";
import { claimLost, interrupted, shuttingDown } from "../sessions/refusals.ts";
import { RUN_ID, type RunQuery, type RunRow } from "../store/tables/runs.ts";
import { type User, userRemoved } from "../users/user.ts";
import type { Deliveries } from "../webhooks/deliveries.ts";
import type { Progress } from "./active-run.ts";
import { Dispatcher, type DispatcherContext } from "./dispatcher.ts";
import { LocalClient } from "./local-client.ts";
import { QueueLimit } from "./queue-limit.ts";
import { type Plan, planOf, queuedRunOf, type RunRequest, readRequest, retryOf } from "./request.ts";
import { readRun, runOf, summariesOf } from "./results.ts";
import { Retention } from "./retention.ts";
import { runTask, type Task, type Watcher } from "./task.ts";

const POLL_INTERVAL = 500;
const LAST_WRITES_GRACE = 5000;

/** Someone who waits for the end of a run. */
export interface Caller {
  /** Aborts when they leave. */
  signal: AbortSignal;
  /** They have another way to the results, so the run goes on without them. */
  mayLeave: boolean;
  progress?: Progress;
}

interface RunsContext extends DispatcherContext {
  readonly config: Config;
  readonly callbacks: Deliveries;
}

/** Queues runs, and finds them again on any node and after a restart. */
export class Runs {
  private readonly dispatcher: Dispatcher;
  private readonly limit: QueueLimit;
  private readonly retention: Retention;
  private readonly unstored = new Map<string, AbortController>();
  private readonly upkeep = chore(() => this.catchUp());
  private readonly labelOldRuns = singleFlight(() => this.addLabels());
  private hasOldRuns = true;

  constructor(private readonly context: RunsContext) {
    this.dispatcher = new Dispatcher(context);
    this.limit = new QueueLimit(context.store.runQueue);
    this.retention = new Retention(context.store.runs);
    context.events.on("runEnded", ({ owner, callbackUrl }) => {
      this.retention.noteEnded(owner);
      if (callbackUrl) context.callbacks.sendDue();
      context.notifications.sendDue();
    });
  }

  /** Gives the run's id. With a key that the user has sent before, it queues nothing and gives that run's. */
  async submit(user: User, request: RunRequest, key?: string, caller?: Caller): Promise<string> {
    const { config, store } = this.context;
    const fingerprint = key === undefined ? null : fingerprintOf(request);
    const earlier = key === undefined ? undefined : await store.runs.withKey(user.name, key);
    if (earlier?.fingerprint === fingerprint) return earlier.id;
    if (earlier) {
      const message =
        "You have sent this Idempotency-Key with another body. Send that body, or choose a new key.";
      throw new Refusal("idempotency_key_reused", message);
    }
    const run = queuedRunOf(config, user.name, await this.plan(user, request));
    await this.limit.admit(user.name, run.requestSize);
    if (this.context.draining) throw shuttingDown();
    const { id } = run;
    const { callers } = this.dispatcher;
    const wish = {
      idempotencyKey: key ?? null,
      fingerprint,
      isPinned: Boolean(caller),
      isDetached: Number(caller?.mayLeave ?? true),
    };
    if (caller) callers.set(id, caller);
    let isFirst = false;
    try {
      isFirst = await store.runQueue.add({ ...run, ...wish });
    } finally {
      if (!isFirst) callers.delete(id);
    }
    // A request with the same key was a moment ahead.
    if (!isFirst) return this.submit(user, request, key, caller);
    if (caller) onAbort(caller.signal, () => this.onCallerLeft(id, caller));
    this.dispatch({ tellsOtherNodes: !caller });
    return id;
  }

  /** Queues one of the user's own runs again, and gives the new one's id. */
  async retry(user: User, id: string): Promise<string> {
    const { store, shares } = this.context;
    const row = await this.find(user, id);
    if (row.owner !== user.name)
      throw new Refusal("policy_denied", "This run is another user's, and only they can try it again.");
    checkEnded(row);
    const request = await readRequest(store.runQueue, shares, row);
    if (!request)
      throw new Refusal(
        "run_not_found",
        "This run's request is no longer kept, as when its session is deleted. Start a new run.",
      );
    return this.submit(user, retryOf(request, summariesOf(row)));
  }

  /** Its sessions stay. */
  async delete(row: RunRow): Promise<void> {
    checkEnded(row);
    await this.context.store.runs.delete(row.id);
  }

  /** Call it when runs have been queued. */
  dispatch(options?: { tellsOtherNodes: boolean }): void {
    void this.dispatcher.dispatch(options);
  }

  plan(user: User, request: RunRequest): Promise<Plan> {
    return planOf(this.context, user, request);
  }

  /** For a run that the config starts. If the user has no agent, the run says so when it leaves the queue. */
  defaultAgentOf(name: string): string {
    const { config, users, pools } = this.context;
    const user = users.peek(name);
    return user && pools.of(user).length > 0 ? pools.get(user, undefined).agent.name : config.defaultAgent;
  }

  /** Carries out one task at once, and stores nothing but its session. It never rejects. */
  runTask(user: User, task: Task, watcher: Watcher): Promise<RunResult> {
    return runTask(this.context, user, task, watcher);
  }

  openClient(user: User): LocalClient {
    return new LocalClient(this.context, user);
  }

  /** One of the user's own runs or, for an admin, anyone's. */
  async find(user: User, id: string): Promise<RunRow> {
    const row = RUN_ID.test(id) ? await this.context.store.runs.get(id) : undefined;
    if (row && (row.owner === user.name || user.admin)) return row;
    throw new Refusal(
      "run_not_found",
      "You have no run with this id. A run is kept for 7 days after its end.",
    );
  }

  async read(user: User, id: string): Promise<Run> {
    return readRun(this.context.store.runs, this.context.shares, await this.find(user, id));
  }

  /** The newest first, with their results in short form. */
  async list(query: RunQuery): Promise<{ runs: Run[]; nextCursor?: string }> {
    if (this.hasOldRuns) await this.labelOldRuns().catch(logIfFault);
    const { rows, nextCursor } = await this.context.store.runs.list(query);
    return { runs: rows.map((row) => runOf(row)), nextCursor };
  }

  /** Waits for the end of the run, on whichever node it is. The signal ends only the wait. */
  async whenDone(user: User, id: string, signal: AbortSignal): Promise<Run> {
    const { active, callers, changes } = this.dispatcher;
    for (;;) {
      using pause = new Deadline(POLL_INTERVAL, ignore, signal);
      const changed = once(changes, id, { signal: pause.signal }).catch(ignore);
      const own = await active.get(id)?.ended;
      const row = own ? undefined : await this.find(user, id);
      if (own || row?.state === "done") callers.delete(id);
      if (own) return own;
      if (row && (row.state === "done" || signal.aborted))
        return readRun(this.context.store.runs, this.context.shares, row);
      if (this.context.draining && row?.isDetached && !active.has(id)) {
        const message = "This node is shutting down, and the run goes on. Send the request again.";
        throw new Refusal("shutting_down", message);
      }
      await changed;
    }
  }

  /** Takes the run from the queue, or cancels its turns on whichever node they are. */
  async cancel(id: string): Promise<void> {
    const { store } = this.context;
    const isHere = this.cancelHere(id);
    try {
      // Stored in any case, so that a restart does not take the run up again.
      while (!(await store.runQueue.askToCancel(id))) {
        const row = await store.runs.get(id);
        if (row?.state === "running") continue;
        if (row?.state !== "queued" || (await this.dispatcher.cancelIdle(row))) break;
      }
    } catch (error) {
      if (!isHere) throw error;
    }
    this.cancelOnAnyNode(id);
  }

  /** Lets `cancelOnAnyNode` find a run that has no row, such as an MCP call. Returns its disposer. */
  addUnstored(id: string, cancel: AbortController): () => void {
    this.unstored.set(id, cancel);
    return () => void this.unstored.delete(id);
  }

  /** Tells whichever node works on it, and stores nothing. */
  cancelOnAnyNode(id: string): void {
    if (!this.cancelHere(id)) this.context.cluster?.announce({ type: "cancelRun", id });
  }

  /** False if the run is not this node's. */
  cancelHere(id: string): boolean {
    const { active } = this.dispatcher;
    active.get(id)?.cancel();
    this.unstored.get(id)?.abort();
    return active.has(id) || this.unstored.has(id);
  }

  /** Other nodes may have taken over all that this one works on. */
  interruptAll(): void {
    for (const run of this.dispatcher.active.values()) run.cancel(claimLost());
  }

  /** Goes on with what a stopped gateway has left, and gives up the runs that wait for this one if it is draining. */
  recover(): Promise<void> {
    return this.dispatcher.recover();
  }

  /** Resolves when the runs that this node has now have ended. */
  ended(): Promise<unknown> {
    return Promise.all([...this.dispatcher.active.values()].map((run) => run.ended));
  }

  /** What is not stored by the end of this is recovered, by another node or the next start. */
  async stop(): Promise<void> {
    for (const run of this.dispatcher.active.values()) run.cancel(interrupted());
    await endsWithin(Promise.all([this.ended(), this.recover()]), LAST_WRITES_GRACE);
    await this.context.callbacks.stop();
  }

  sweep(now: number): void {
    for (const run of this.dispatcher.active.values())
      if (!this.context.users.peek(run.record.row.owner)) run.cancel(userRemoved());
    this.retention.sweep(now);
    this.upkeep(now);
  }

  private async catchUp(): Promise<void> {
    for (const run of [...this.dispatcher.active.values()]) await run.retrySettling();
    await this.recover();
    this.context.callbacks.sendDue();
  }

  private onCallerLeft(id: string, { mayLeave }: Caller): void {
    if (!this.dispatcher.callers.delete(id)) return;
    (mayLeave ? this.recover() : this.cancel(id)).catch(logIfFault);
  }

  /** Up to stored format 5, a run's outcomes and repository were only in its results, where a list cannot look. */
  private async addLabels(): Promise<void> {
    const { store, shares } = this.context;
    for (let rows = await store.runs.unlabelled(); rows.length > 0; rows = await store.runs.unlabelled()) {
      for (const row of rows) await store.runs.label(row, (await readRun(store.runs, shares, row)).results);
    }
    this.hasOldRuns = false;
  }
}

function checkEnded({ state }: RunRow): void {
  if (state !== "done")
    throw new Refusal("invalid_params", "This run has yet to end. Wait for it, or cancel it first.");
}

/** The same for two requests that differ only in spacing, the order of their keys, or their `traceparent`. */
function fingerprintOf({ traceContext: _trace, ...request }: RunRequest): string {
  return hash("sha256", canonicalJson(request), "base64url");
}
