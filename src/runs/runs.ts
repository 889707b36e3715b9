import { hash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { DAY } from "../../client/durations.ts";
import type { Run, RunResult } from "../../client/runs.ts";
import { chore } from "../async/chores.ts";
import { endsWithin } from "../async/waiting.ts";
import { checkRef, repositoryFor } from "../checkouts/repositories.ts";
import { isCallbackAllowed } from "../config/callbacks-schema.ts";
import type { Config } from "../config/schema.ts";
import { Refusal } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { canonicalJson } from "../rpc/message.ts";
import type { OtherNodes } from "../sessions/context.ts";
import { interrupted, shuttingDown } from "../sessions/refusals.ts";
import type { RunRow, RunTable } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { type User, userRemoved } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import type { Pools } from "../workers/pools.ts";
import { ActiveRun, firstSummaries, type Progress } from "./active-run.ts";
import type { Callbacks } from "./callbacks.ts";
import { LocalClient, type LocalClientContext } from "./local-client.ts";
import { readRun } from "./results.ts";
import { runTask, type Task, type Watcher } from "./task.ts";

/** What each agent of a run counts for in its user's share of memory, which bounds the runs that nobody waits for. */
const TASK_BYTES = 64 * 1024;
const KEPT_FOR = 7 * DAY;
const MOST_PER_USER = { runs: 10_000, bytes: 256 * 2 ** 20 };
const PRUNE_INTERVAL = 60_000;
const POLL_INTERVAL = 250;
const LAST_WRITES_GRACE = 5000;
const RUN_ID = /^[0-9a-f-]{36}$/;

export interface RunRequest extends Omit<Task, "agent" | "keepsWorker"> {
  /** Default: the user's default agent. */
  agents?: string[];
  callbackUrl?: string;
}

interface RunsContext extends LocalClientContext {
  readonly config: Config;
  readonly users: Users;
  readonly cluster?: Pick<OtherNodes, "announce">;
  readonly pools: Pools;
  readonly shares: Shares;
  readonly table: RunTable;
  readonly callbacks: Callbacks;
}

/** Starts runs, and finds them again on any node and after a restart. */
export class Runs {
  private readonly active = new Map<string, ActiveRun>();
  private readonly unstored = new Map<string, AbortController>();
  /** The users who have stored a run since the last pruning. */
  private readonly grown = new Set<string>();
  private readonly upkeep = chore(() => this.catchUp());
  private readonly retention = chore(
    (now) => this.prune(now),
    () => PRUNE_INTERVAL,
  );

  constructor(private readonly context: RunsContext) {}

  /** Gives the run's id. With a key that the user has sent before, it starts nothing and gives that run's. */
  async start(user: User, request: RunRequest, key?: string, progress?: Progress): Promise<string> {
    const { table, shares, callbacks } = this.context;
    const fingerprint = key === undefined ? null : fingerprintOf(request);
    const earlier = key === undefined ? undefined : await table.withKey(user.name, key);
    if (earlier?.fingerprint === fingerprint) return earlier.id;
    if (earlier) {
      const message =
        "You have sent this Idempotency-Key with another body. Send that body, or choose a new key.";
      throw new Refusal("idempotency_key_reused", message);
    }
    const tasks = await this.tasksOf(user, request);
    if (this.context.draining) throw shuttingDown();
    const id = randomUUID();
    const held = shares.of(user.name).incoming.reserve(sizeOf(request) + tasks.length * TASK_BYTES);
    let isFirst = false;
    try {
      isFirst = await table.create({
        id,
        owner: user.name,
        idempotencyKey: key ?? null,
        fingerprint,
        callbackUrl: request.callbackUrl ?? null,
        summaries: JSON.stringify(firstSummaries(tasks)),
      });
    } finally {
      if (!isFirst) held.release();
    }
    // A request with the same key was a moment ahead.
    if (!isFirst) return this.start(user, request, key);
    const onStored = () => {
      held.release();
      this.active.delete(id);
      this.grown.add(user.name);
      if (request.callbackUrl) callbacks.sendDue();
    };
    const run = (task: Task, watcher: Watcher) => this.runTask(user, task, watcher);
    this.active.set(id, new ActiveRun(table, run, id, user, tasks, onStored, progress));
    return id;
  }

  /** A task for each agent. It throws if no agent could do it, so that a mistake does not use up a key. */
  async tasksOf(user: User, { agents, callbackUrl, ...task }: RunRequest): Promise<Task[]> {
    const { config, pools, sessions } = this.context;
    if (callbackUrl !== undefined && !isCallbackAllowed(config.callbacks, callbackUrl)) {
      throw new Refusal(
        "policy_denied",
        "This callbackUrl is not allowed. Ask the operator to add it to callbacks.urls.",
      );
    }
    if (task.sessionId === undefined) {
      if (task.repository !== undefined) repositoryFor(config, user, task.repository);
      else if (task.ref !== undefined)
        throw new Refusal("invalid_params", "A ref needs a repository. Name one.");
      if (task.ref !== undefined) checkRef("ref", task.ref);
      return (agents ?? [pools.get(user, undefined).agent.name]).map((agent) => ({ ...task, agent }));
    }
    const clash = Object.entries({ agents, cwd: task.cwd, repository: task.repository, ref: task.ref }).find(
      ([, value]) => value !== undefined,
    );
    if (clash)
      throw new Refusal(
        "invalid_params",
        `A session keeps its agent and folder. Leave out ${clash[0]}, or sessionId.`,
      );
    const { agent, checkout } = (await sessions.open(user, task.sessionId)).record;
    if (checkout) repositoryFor(config, user, checkout.repository);
    return [{ ...task, keepsWorker: true, agent }];
  }

  /** Carries out one task, and stores nothing but its session. It never rejects. */
  runTask(user: User, task: Task, watcher: Watcher): Promise<RunResult> {
    return runTask(this.context, user, task, watcher);
  }

  openClient(user: User): LocalClient {
    return new LocalClient(this.context, user);
  }

  /** One of the user's own runs or, for an admin, anyone's. */
  async find(user: User, id: string): Promise<RunRow> {
    const { table } = this.context;
    const row = RUN_ID.test(id) ? await table.get(id) : undefined;
    if (!row || !(row.owner === user.name || user.admin))
      throw new Refusal(
        "run_not_found",
        "You have no run with this id. A run is kept for 7 days after its end.",
      );
    if (row.state === "done" || this.active.has(id)) return row;
    // Its process may have died since the last sweep.
    await table.endAbandoned();
    return (await table.get(id)) ?? row;
  }

  async read(user: User, id: string): Promise<Run> {
    return readRun(this.context.table, this.context.shares, await this.find(user, id));
  }

  /** Waits for the end of the run, on whichever node it is. The signal ends only the wait. */
  async whenDone(user: User, id: string, signal: AbortSignal): Promise<Run> {
    const own = this.active.get(id);
    if (own) return { id, state: "done", results: await own.results };
    for (;;) {
      const row = await this.find(user, id);
      if (row.state === "done" || signal.aborted)
        return readRun(this.context.table, this.context.shares, row);
      if (this.context.draining) {
        const message = "This node is shutting down, and the run goes on. Send the request again.";
        throw new Refusal("shutting_down", message);
      }
      await sleep(POLL_INTERVAL);
    }
  }

  /** Cancels the run's turns, on whichever node they are. */
  async cancel(id: string): Promise<void> {
    if (this.cancelHere(id)) return;
    // The holder also finds the request in the table, should it miss the event.
    await this.context.table.askToCancel(id);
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
    await this.context.callbacks.stop();
  }

  sweep(now: number): void {
    for (const run of this.active.values())
      if (!this.context.users.peek(run.user.name)) run.cancel(userRemoved());
    this.retention(now);
    this.upkeep(now);
  }

  /** Deletes the runs that are old, and those past their user's bounds. */
  private async prune(now: number): Promise<void> {
    const { table } = this.context;
    await table.deleteEndedBefore(now - KEPT_FOR);
    for (const owner of [...this.grown]) {
      this.grown.delete(owner);
      await table.trim(owner, MOST_PER_USER);
    }
  }

  private async catchUp(): Promise<void> {
    const { table, cluster, callbacks } = this.context;
    if (cluster && this.active.size > 0) for (const { id } of await table.cancelling()) this.cancelHere(id);
    for (const run of this.active.values()) await run.retrySave();
    await table.endAbandoned();
    callbacks.sendDue();
  }
}

/** The same for two requests that differ only in spacing, the order of their keys, or their `traceparent`. */
function fingerprintOf({ traceContext: _trace, ...request }: RunRequest): string {
  return hash("sha256", canonicalJson(request), "base64url");
}
