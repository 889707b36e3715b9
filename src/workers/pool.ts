import { LRUCache } from "lru-cache";
import { unlessAborted } from "../async/waiting.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { isOutdated, type LaunchSpec } from "../launch/spec.ts";
import type { Task } from "../launch/task.ts";
import type { Refusal } from "../rpc/errors.ts";
import { fieldsOf } from "../rpc/message.ts";
import { type User, userRemoved } from "../users/user.ts";
import { Allocator } from "./allocator.ts";
import { type Breaker, Breakers } from "./breakers.ts";
import type { WorkerContext } from "./context.ts";
import { type LastFailure, lastFailureOf } from "./failure.ts";
import { InitializeCache, UsualProfiles } from "./initialize-cache.ts";
import { countUsers, isFor, type Need, sparesOf } from "./placement.ts";
import { programStamp } from "./program-stamp.ts";
import type { RunPlaces } from "./run-places.ts";
import { SignIns } from "./sign-ins.ts";
import type { Slot } from "./slot.ts";
import { Spares } from "./spares.ts";
import { Worker, type WorkerObserver } from "./worker.ts";

/** A new spare boots a moment later, so that it does not slow the session that took the last one. */
const SPARE_DELAY = 500;
/** This user's spec has only what all of a pool's workers have in common. */
const ANY_USER = { name: "", lone: false, workspace: "/nowhere" };

/** The workers of one agent. It starts them, keeps spares, and replaces them when the config changes. */
export class Pool {
  workers: Worker[] = [];
  readonly breakers: Breakers;
  readonly initializeCache: InitializeCache;
  readonly signIns = new SignIns();
  usualProfiles = new UsualProfiles();
  lastStart?: { at: number; version: string | null };
  lastFailure?: LastFailure;
  /** Present once it gives no more slots. */
  closedWith?: Refusal;
  private readonly allocator: Allocator;
  private readonly spares: Spares;
  /** Why each session's worker was stopped between turns. Its next use fails with that, once. */
  private readonly unnoticedStops = new LRUCache<string, Refusal>({ max: 1000 });
  private spec: LaunchSpec;
  private stamp: string;
  private spareTimer?: NodeJS.Timeout;

  constructor(
    public agent: AgentConfig,
    private readonly context: WorkerContext,
  ) {
    this.breakers = new Breakers(agent.name, () => context.config.breaker);
    this.allocator = new Allocator(this, context);
    this.spares = new Spares(agent.name, context);
    this.initializeCache = new InitializeCache(context.store.initializeResults);
    this.stamp = programStamp(agent);
    this.spec = context.launcher.specOf(agent, ANY_USER);
  }

  get queued(): number {
    return this.allocator.waiting.size;
  }

  get runPlaces(): RunPlaces {
    return this.allocator.runPlaces;
  }

  /** The circuit as it stands for all users together. */
  get breaker(): Breaker {
    return this.breakers.ofAll(countUsers(this.context.config, this.agent.name));
  }

  /** A slot on an initialized worker. The caller must leave it. */
  async acquire(need: Need, signal: AbortSignal): Promise<Slot> {
    signal.throwIfAborted();
    // A request that was under way when its user was erased must not make their folders again.
    if (this.context.users.roster.isSuspended(need.user.name)) throw userRemoved();
    const unnoticed = need.session && this.unnoticedStops.get(need.session.id);
    if (need.session && unnoticed) {
      this.unnoticedStops.delete(need.session.id);
      throw unnoticed;
    }
    if (this.signIns.isSignedOut(need.user.name))
      for (const worker of this.workersFor(need.user)) if (worker.slots.size === 0) worker.retire();
    this.spares.note(need);
    if (!need.task) this.expect(need.user);
    const { slot, ready } = await this.allocator.waiting.wait(need, signal);
    using _progress = slot.worker.progress.watch(need.onStep);
    try {
      await unlessAborted(ready, signal);
      if (need.signInFor) await this.signIns.apply(slot, need.signInFor);
      return slot;
    } catch (error) {
      slot.leave();
      throw error;
    }
  }

  spawn(user: User, task?: Task): Worker {
    // What `start` has left running in the checkout's last worker may hold a lock or a port that the next one needs.
    const earlier = this.workers.filter((other) => task && isFor(other, task) && other.slots.size === 0);
    const after = Promise.all(earlier.map((other) => other.stop()));
    const worker = new Worker(this.agent, user, this.context, this.observerFor(user, task), { task, after });
    this.workers.push(worker);
    return worker;
  }

  workersFor({ name }: User): Worker[] {
    return this.workers.filter(({ user }) => user.name === name);
  }

  /** Keeps spares for this user for a while. */
  expect(user: User): void {
    this.spares.expect(user);
    this.keepWarmSoon();
  }

  /**
   * Keeps one spare for a checkout that has no session yet, while there is room. Disposing of the result stops the
   * spare, unless a session has taken it. So a session's checkout keeps this until the session has opened.
   */
  prepare(user: User, task: Task): Disposable & AsyncDisposable {
    const stillWaits = this.spares.prepare(user, task);
    this.keepWarm();
    const dispose = async () => {
      if (stillWaits()) await this.stopTask(task);
    };
    return { [Symbol.dispose]: () => void dispose(), [Symbol.asyncDispose]: dispose };
  }

  /** Resolves when no worker runs in this checkout. */
  async stopTask(task: Pick<Task, "folder">): Promise<void> {
    this.spares.withdraw(task);
    await Promise.all(this.workers.filter((worker) => isFor(worker, task)).map((worker) => worker.stop()));
  }

  keepWarm(): void {
    if (this.closedWith || this.context.draining || this.allocator.waiting.hasPeople) return;
    for (const { user, task, mayStart } of this.spares.demands()) {
      // A batch would hand each of its spares to its next run, and leave no room for a person's.
      const hasRunAtWork = !task && !user.lone && this.runPlaces.has(user.name);
      if (mayStart && !hasRunAtWork) this.keepSpares(user, task ? 1 : this.agent.pool.warm, task);
    }
  }

  sweep(now: number): void {
    const { idle } = this.context.config.timeouts;
    this.spares.sweep(now);
    this.breakers.sweep(now);
    const wanted = this.spares
      .demands()
      .flatMap(({ user, task }) => sparesOf(this.workers, user, task))
      .filter((spare) => spare.isSpareFor(this.usualProfiles.of(spare.user.name)));
    for (const worker of this.workers) {
      const unused =
        worker.state.type === "spare" ? !wanted.includes(worker) : now - worker.emptySince > idle;
      if (unused && worker.slots.size === 0) void worker.stop();
    }
    if (!this.spareTimer) this.keepWarm();
  }

  /** Workers whose spec or program has changed finish their turns, and are then replaced. */
  reconfigure(agent: AgentConfig): void {
    const { launcher, users } = this.context;
    const [stamp, spec] = [programStamp(agent), launcher.specOf(agent, ANY_USER)];
    const affectsAll = stamp !== this.stamp || isOutdated(this.spec, spec);
    this.agent = agent;
    this.stamp = stamp;
    this.spec = spec;
    for (const worker of this.workers) {
      const user = users.peek(worker.user.name) ?? worker.user;
      if (affectsAll || isOutdated(worker.spec, launcher.specOf(agent, user, worker.spec.task)))
        worker.retire();
    }
    this.spares.tryAgain(affectsAll);
    this.freed();
    if (!affectsAll) return;
    this.lastStart = this.lastFailure = undefined;
    this.usualProfiles = new UsualProfiles();
    this.breakers.closeAll();
  }

  /** Gives no slot from now on. Sessions that have a worker keep it. */
  close(reason: Refusal): void {
    this.closedWith = reason;
    for (const worker of this.workers) worker.retire();
    this.allocator.dispatch();
  }

  /** Resolves when the user's workers are gone. */
  async dismiss(name: string, reason: Refusal): Promise<void> {
    this.spares.forget(name);
    this.signIns.forget(name);
    for (const waiter of this.allocator.waiting.inOrder())
      if (waiter.need.user.name === name) this.allocator.waiting.refuse(waiter, reason);
    await Promise.all(
      this.workers.filter(({ user }) => user.name === name).map((worker) => worker.stop(reason)),
    );
  }

  private observerFor({ name }: User, task?: Task): WorkerObserver {
    return {
      started: (worker, profile) => {
        this.spares.started(name);
        this.breakers.started(name);
        this.usualProfiles.note(name, profile);
        const { version } = fieldsOf(worker.initializeResult?.agentInfo);
        this.lastStart = {
          at: Date.now(),
          version: typeof version === "string" ? version.slice(0, 50) : null,
        };
        if (worker.initializeResult)
          this.initializeCache.remember(worker.agent, profile, worker.initializeResult);
      },
      failed: (phase, summary, error) => {
        this.lastFailure = lastFailureOf(name, summary, error);
        // A spare's death opens no circuit: its user should hear the agent's own last words.
        if (phase === "spare" || this.spares.isPrepared(task)) this.spares.failed(name, task);
        else if (phase) this.breakers.failed(name, phase, summary);
      },
      stoppedUnnoticed: (sessionId, reason) => this.unnoticedStops.set(sessionId, reason),
      finishedTurn: () => {
        this.breakers.finishedTurn(name);
        this.signIns.worked(name);
      },
      signedOut: () => this.signIns.refused(name),
      freed: () => this.freed(),
      gone: (worker) => {
        const wasFull = this.allocator.isFull;
        this.workers = this.workers.filter((other) => other !== worker);
        this.freed();
        if (wasFull) this.keepWarmSoon();
      },
    };
  }

  private freed(): void {
    this.allocator.dispatchSoon();
    this.context.events.emit("freed");
  }

  private keepWarmSoon(): void {
    this.spareTimer ??= setTimeout(() => {
      this.spareTimer = undefined;
      this.keepWarm();
    }, SPARE_DELAY).unref();
  }

  private keepSpares(user: User, count: number, task?: Task): void {
    if (this.breakers.of(user.name).state !== "closed" || this.allocator.fairUseOf(user) === "wait") return;
    while (sparesOf(this.workers, user, task).length < count && !this.allocator.isFull)
      this.spawn(user, task);
    const usual = this.usualProfiles.of(user.name);
    if (usual) for (const spare of sparesOf(this.workers, user, task)) spare.initializeEarly(usual);
  }
}
