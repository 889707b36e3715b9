import { LRUCache } from "lru-cache";
import { ignore, unlessAborted } from "../async/waiting.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { isOutdated, type LaunchSpec } from "../launch/spec.ts";
import type { Task } from "../launch/task.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf } from "../rpc/message.ts";
import { type User, userRemoved } from "../users/user.ts";
import { type Breaker, Breakers } from "./breakers.ts";
import type { WorkerContext } from "./context.ts";
import { type LastFailure, lastFailureOf } from "./failure.ts";
import { InitializeCache, UsualProfiles } from "./initialize-cache.ts";
import {
  countUsers,
  fairUseOf,
  isBusy,
  isFor,
  type Need,
  sessionToEvict,
  sparesOf,
  workersOf,
  workerToStop,
  workerWithRoom,
} from "./placement.ts";
import { programStamp } from "./program-stamp.ts";
import { RunPlaces } from "./run-places.ts";
import { SignIns } from "./sign-ins.ts";
import type { Slot } from "./slot.ts";
import { Spares } from "./spares.ts";
import { type Waiter, WaitingList } from "./waiting-list.ts";
import { Worker, type WorkerObserver } from "./worker.ts";

/** A new spare boots a moment later, so that it does not slow the session that took the last one. */
const SPARE_DELAY = 500;
/** This user's spec has only what all of a pool's workers have in common. */
const ANY_USER = { name: "", lone: false, workspace: "/nowhere" };

/** The workers of one agent. It starts and stops them, and gives each request a slot on one. */
export class Pool {
  workers: Worker[] = [];
  readonly breakers: Breakers;
  readonly initializeCache: InitializeCache;
  readonly signIns = new SignIns();
  usualProfiles = new UsualProfiles();
  lastStart?: { at: number; version: string | null };
  lastFailure?: LastFailure;
  readonly runPlaces = new RunPlaces(() => ({
    agent: this.agent,
    workers: this.workers,
    peopleWaiting: this.queue
      .inOrder()
      .filter(({ need }) => !need.isRun && this.fairUseOf(need.user) !== "wait").length,
    hasSeveralUsers: countUsers(this.context.config, this.agent.name) > 1,
  }));
  private readonly queue = new WaitingList({
    dispatch: () => this.dispatch(),
    // Each worker that is stopping makes room for a waiter, who therefore does not count toward the limit.
    limits: () => ({
      length: this.agent.pool.maxQueue + this.stopping(),
      patience: this.context.config.timeouts.queue,
    }),
    exhausted: (user, why) => this.exhausted(user, why),
  });
  private readonly spares: Spares;
  /** Why each session's worker was stopped between turns. Its next use fails with that, once. */
  private readonly unnoticedStops = new LRUCache<string, Refusal>({ max: 1000 });
  private spec: LaunchSpec;
  private stamp: string;
  private spareTimer?: NodeJS.Timeout;
  private dispatchDue = false;
  private closedWith?: Refusal;

  constructor(
    public agent: AgentConfig,
    private readonly context: WorkerContext,
  ) {
    this.breakers = new Breakers(agent.name, () => context.config.breaker);
    this.spares = new Spares(agent.name, context);
    this.initializeCache = new InitializeCache(context.store.initializeResults);
    this.stamp = programStamp(agent);
    this.spec = context.launcher.specOf(agent, ANY_USER);
  }

  get queued(): number {
    return this.queue.size;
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
    const { slot, ready } = await this.queue.wait(need, signal);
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

  workersFor({ name }: User): Worker[] {
    return this.workers.filter(({ user }) => user.name === name);
  }

  /** Keeps spares for this user for a while. */
  expect(user: User): void {
    this.spares.expect(user);
    this.spareTimer ??= setTimeout(() => {
      this.spareTimer = undefined;
      this.keepWarm();
    }, SPARE_DELAY).unref();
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
    if (this.closedWith || this.context.draining || this.queue.size > 0) return;
    for (const { user, task, mayStart } of this.spares.demands())
      if (mayStart) this.keepSpares(user, task ? 1 : this.agent.pool.warm, task);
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
    this.dispatch();
  }

  /** Resolves when the user's workers are gone. */
  async dismiss(name: string, reason: Refusal): Promise<void> {
    this.spares.forget(name);
    this.signIns.forget(name);
    for (const waiter of this.queue.inOrder())
      if (waiter.need.user.name === name) this.queue.refuse(waiter, reason);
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
        this.workers = this.workers.filter((other) => other !== worker);
        this.freed();
      },
    };
  }

  /** Deferred, because slots come free in the middle of a dispatch too. */
  private freed(): void {
    this.context.events.emit("freed");
    if (this.dispatchDue || this.queue.size === 0) return;
    this.dispatchDue = true;
    queueMicrotask(() => {
      this.dispatchDue = false;
      this.dispatch();
    });
  }

  private dispatch(): void {
    const promised: User[] = [];
    for (const waiter of this.queue.inOrder()) {
      const { need } = waiter;
      try {
        if (this.closedWith) throw this.closedWith;
        const worker = workerWithRoom(this.workers, need) ?? this.anotherWorker(need, promised);
        if (worker) this.assign(waiter, worker);
      } catch (error) {
        this.queue.refuse(waiter, error);
      }
    }
  }

  /** Undefined if the request must wait. If a worker is being stopped for it, its user joins `promised`. */
  private anotherWorker(need: Need, promised: User[]): Worker | undefined {
    const { user, task } = need;
    const breaker = this.breakers.of(user.name);
    if (breaker.state === "open") throw breaker.refusal();
    const fairUse = this.fairUseOf(user, promised);
    if (fairUse !== "take") {
      const shared = this.takeIdleSlot(need);
      if (shared || fairUse === "wait" || !this.stopIdle(workersOf(this.workers, user))) return shared;
    }
    const spare = sparesOf(this.workers, user, task).find((worker) => worker.isSpareFor(need.profile));
    if (spare || !this.isFull()) {
      this.breakers.admit(user.name);
      return spare ?? this.spawn(user, task);
    }
    const hasUnused = this.workers.some(({ state }) => state.type !== "serving");
    const shared = hasUnused ? undefined : this.takeIdleSlot(need);
    if (shared) return shared;
    if (this.stopping() > promised.length || this.stopIdle(this.workers)) promised.push(user);
    return undefined;
  }

  private fairUseOf(user: User, promised?: User[]): ReturnType<typeof fairUseOf> {
    if (user.lone) return "take";
    const fairUse = fairUseOf(user, this.workers, this.agent.pool.maxProcesses, promised);
    return fairUse === "take" || countUsers(this.context.config, this.agent.name) === 1 ? "take" : fairUse;
  }

  /** Hibernates an idle session of the same user, to put this one on its shared worker. */
  private takeIdleSlot(need: Need): Worker | undefined {
    sessionToEvict(this.workers, need)?.hibernate();
    return workerWithRoom(this.workers, need);
  }

  /** False if all of them are at work. */
  private stopIdle(workers: Worker[]): boolean {
    const worker = workerToStop(workers);
    worker?.retire();
    for (const session of worker?.sessions ?? []) session.hibernate();
    return worker !== undefined;
  }

  private assign(waiter: Waiter, worker: Worker): void {
    const { profile, sharingKey, session } = waiter.need;
    const booking = worker.assign(profile, sharingKey, session);
    // The waiter may have left by the time that a start fails.
    booking.ready.catch(ignore);
    this.queue.serve(waiter, booking);
  }

  private keepSpares(user: User, count: number, task?: Task): void {
    if (this.breakers.of(user.name).state !== "closed" || this.fairUseOf(user) === "wait") return;
    while (sparesOf(this.workers, user, task).length < count && !this.isFull()) this.spawn(user, task);
    const usual = this.usualProfiles.of(user.name);
    if (usual) for (const spare of sparesOf(this.workers, user, task)) spare.initializeEarly(usual);
  }

  private spawn(user: User, task?: Task): Worker {
    // What `start` has left running in the checkout's last worker may hold a lock or a port that the next one needs.
    const earlier = this.workers.filter((other) => task && isFor(other, task) && other.slots.size === 0);
    const after = Promise.all(earlier.map((other) => other.stop()));
    const worker = new Worker(this.agent, user, this.context, this.observerFor(user, task), { task, after });
    this.workers.push(worker);
    return worker;
  }

  private isFull(): boolean {
    return this.workers.length >= this.agent.pool.maxProcesses;
  }

  private stopping(): number {
    return this.workers.filter((worker) => worker.state.type === "stopping").length;
  }

  private exhausted(user: User, why: string): Refusal {
    const { name, pool } = this.agent;
    const own = workersOf(this.workers, user).length;
    const message =
      own > 0 && this.workers.filter(isBusy).length < pool.maxProcesses && this.fairUseOf(user) !== "take"
        ? `You have ${own} of the ${pool.maxProcesses} workers of "${name}", the last is kept for other users, ` +
          `and ${why}. Finish or cancel one of your turns, or answer its permission request`
        : `All ${pool.maxProcesses} workers of "${name}" are busy, and ${why}. Try again shortly`;
    return new Refusal("pool_exhausted", `${message}, or raise agents.${name}.pool.maxProcesses.`, {
      agent: name,
    });
  }
}
