import type { AgentConfig } from "../config/agent-schema.ts";
import { Refusal } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import { asDelay, Deferred, ignore, unlessAborted } from "../rpc/waiting.ts";
import type { Services } from "../services.ts";
import type { User } from "../users/user.ts";
import { Breaker } from "./breaker.ts";
import { FairQueue } from "./fair-queue.ts";
import { type Need, sparesOf, tenantToEvict, workerToStop, workerWithRoom } from "./placement.ts";
import type { Seat } from "./seat.ts";
import { UsualProfiles } from "./usual-profiles.ts";
import { type Booking, Worker, type WorkerObserver } from "./worker.ts";

/** A new spare boots a moment later, so that it does not slow the session that took the last one. */
const SPARE_DELAY = 500;

interface Waiter {
  need: Need;
  seated: Deferred<Booking>;
}

/** The workers of one agent, and the requests that wait for one. */
export class Pool implements WorkerObserver {
  workers: Worker[] = [];
  readonly breaker: Breaker;
  private readonly queue = new FairQueue<Waiter>();
  private readonly recentUsers = new Map<string, { user: User; at: number }>();
  private usualProfiles = new UsualProfiles();
  private failedSpares = 0;
  private spareTimer?: NodeJS.Timeout;
  private dispatchDue = false;
  private closedWith?: Refusal;

  constructor(
    public agent: AgentConfig,
    private readonly services: Services,
    private readonly onGreeting: (agent: AgentConfig, profile: string, answer: Params) => void,
  ) {
    this.breaker = new Breaker(agent.name, () => services.config.breaker);
  }

  get queued(): number {
    return this.queue.size;
  }

  /** A seat on an initialized worker. The caller must leave it. */
  async acquire(need: Need, signal: AbortSignal): Promise<Seat> {
    signal.throwIfAborted();
    this.expect(need.user);
    const { seat, ready } = await this.waitForSeat(need, signal);
    try {
      await unlessAborted(ready, signal);
      return seat;
    } catch (error) {
      seat.leave();
      throw error;
    }
  }

  /** Keeps spares for this user for a while. */
  expect(user: User): void {
    this.recentUsers.set(user.name, { user, at: Date.now() });
    this.spareTimer ??= setTimeout(() => {
      this.spareTimer = undefined;
      this.keepWarm();
    }, SPARE_DELAY).unref();
  }

  keepWarm(): void {
    if (this.closedWith || this.services.draining || this.queue.size > 0) return;
    if (this.breaker.state !== "closed" || this.failedSpares >= this.services.config.breaker.failures) return;
    for (const user of this.warmUsers()) {
      while (sparesOf(this.workers, user).length < this.agent.pool.warm && !this.isFull()) this.spawn(user);
      const usual = this.usualProfiles.of(user.name);
      if (usual) for (const spare of sparesOf(this.workers, user)) spare.initializeEarly(usual);
    }
  }

  sweep(now: number): void {
    const { idle } = this.services.config.timeouts;
    for (const [name, { at }] of this.recentUsers) if (now - at > idle) this.recentUsers.delete(name);
    const wanted = this.warmUsers().flatMap((user) =>
      sparesOf(this.workers, user).filter((spare) => spare.isSpareFor(this.usualProfiles.of(user.name))),
    );
    for (const worker of this.workers) {
      const unused =
        worker.state.type === "spare" ? !wanted.includes(worker) : now - worker.emptySince > idle;
      if (unused && worker.seats.size === 0) void worker.stop();
    }
    if (!this.spareTimer) this.keepWarm();
  }

  /** Running workers finish their sessions' turns, and new ones start with the new settings. */
  reconfigure(agent: AgentConfig): void {
    this.agent = agent;
    this.closedWith = undefined;
    this.usualProfiles = new UsualProfiles();
    this.failedSpares = 0;
    this.breaker.started();
    for (const worker of this.workers) worker.retire();
    this.freed();
  }

  /** Seats nobody from now on. Sessions that have a worker keep it. */
  close(reason: Refusal): void {
    this.closedWith = reason;
    for (const worker of this.workers) worker.retire();
    this.dispatch();
  }

  started(worker: Worker, profile: string): void {
    this.failedSpares = 0;
    this.breaker.started();
    this.usualProfiles.note(worker.user.name, profile);
    if (worker.greeting) this.onGreeting(worker.agent, profile, worker.greeting);
  }

  /** A spare's death opens no circuit: the next user should hear the agent's own last words. */
  failed(phase: "spare" | "start" | "run", summary: string): void {
    if (phase === "spare") this.failedSpares++;
    else this.breaker.failed(phase, summary);
  }

  finishedTurn(): void {
    this.breaker.finishedTurn();
  }

  /** Deferred, because seats come free in the middle of a dispatch too. */
  freed(): void {
    if (this.dispatchDue || this.queue.size === 0) return;
    this.dispatchDue = true;
    queueMicrotask(() => {
      this.dispatchDue = false;
      this.dispatch();
    });
  }

  gone(worker: Worker): void {
    this.workers = this.workers.filter((other) => other !== worker);
    this.freed();
  }

  private waitForSeat(need: Need, signal: AbortSignal): Promise<Booking> {
    const waiter: Waiter = { need, seated: new Deferred() };
    this.queue.add(need.user.name, waiter);
    this.dispatch();
    // Those for whom a worker is already stopping are not in anyone's way.
    if (this.queue.size - this.stopping() > this.agent.pool.maxQueue) {
      this.refuse(this.queue.greediest(need.user.name) ?? waiter, this.exhausted("its queue is full"));
    }
    const { queue: patience } = this.services.config.timeouts;
    const expire = () => this.refuse(waiter, this.exhausted(`none came free within ${patience / 1000} s`));
    const timer = setTimeout(expire, asDelay(patience));
    const abort = () => this.refuse(waiter, signal.reason);
    signal.addEventListener("abort", abort);
    return waiter.seated.promise.finally(() => {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    });
  }

  private dispatch(): void {
    let comingFree = this.stopping();
    for (const waiter of this.queue.inOrder()) {
      try {
        const worker = this.workerFor(waiter.need);
        if (worker) this.seat(waiter, worker);
        else if (comingFree > 0) comingFree--;
        else this.makeRoom();
      } catch (error) {
        this.refuse(waiter, error);
      }
    }
  }

  private workerFor(need: Need): Worker | undefined {
    if (this.closedWith) throw this.closedWith;
    const serving = workerWithRoom(this.workers, need);
    if (serving) return serving;
    const spare = sparesOf(this.workers, need.user).find((worker) => worker.isSpareFor(need.profile));
    if (spare || !this.isFull() || this.breaker.state === "open") {
      this.breaker.admit();
      return spare ?? this.spawn(need.user);
    }
    if (this.stopping() > 0 || this.workers.some((worker) => worker.state.type === "spare")) return undefined;
    tenantToEvict(this.workers, need)?.hibernate();
    return workerWithRoom(this.workers, need);
  }

  private makeRoom(): void {
    const worker = workerToStop(this.workers);
    worker?.retire();
    for (const tenant of worker?.tenants ?? []) tenant.hibernate();
  }

  private seat(waiter: Waiter, worker: Worker): void {
    const { user, profile, session } = waiter.need;
    const booking = worker.seat(profile, session?.place, session?.tenant);
    // The waiter may have left by the time that a start fails.
    booking.ready.catch(ignore);
    this.queue.remove(user.name, waiter);
    this.queue.served(user.name);
    waiter.seated.resolve(booking);
  }

  private refuse(waiter: Waiter, error: unknown): void {
    this.queue.remove(waiter.need.user.name, waiter);
    waiter.seated.reject(error);
  }

  private spawn(user: User): Worker {
    const worker = new Worker(this.agent, user, this.services, this);
    this.workers.push(worker);
    return worker;
  }

  private warmUsers(): User[] {
    const { lone } = this.services.users;
    const users = lone ? [lone] : [...this.recentUsers.values()].map(({ user }) => user);
    return users.filter((user) => user.agents?.includes(this.agent.name) ?? true);
  }

  private isFull(): boolean {
    return this.workers.length >= this.agent.pool.maxProcesses;
  }

  private stopping(): number {
    return this.workers.filter((worker) => worker.state.type === "stopping").length;
  }

  private exhausted(why: string): Refusal {
    const { name, pool } = this.agent;
    return new Refusal(
      "pool_exhausted",
      `All ${pool.maxProcesses} workers of "${name}" are busy, and ${why}. Try again shortly, or raise ` +
        `agents.${name}.pool.maxProcesses.`,
      { agent: name },
    );
  }
}
