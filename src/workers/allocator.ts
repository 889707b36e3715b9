import { ignore } from "../async/waiting.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import type { Task } from "../launch/task.ts";
import { Refusal } from "../rpc/errors.ts";
import type { User } from "../users/user.ts";
import type { Breakers } from "./breakers.ts";
import {
  countUsers,
  fairUseOf,
  isBusy,
  type Need,
  sessionToEvict,
  sparesOf,
  workersOf,
  workerToStop,
  workerWithRoom,
} from "./placement.ts";
import { RunPlaces } from "./run-places.ts";
import { type Waiter, WaitingList } from "./waiting-list.ts";
import type { Worker } from "./worker.ts";

/** What the allocator uses of its pool. */
interface AllocatedPool {
  readonly agent: AgentConfig;
  readonly workers: Worker[];
  readonly breakers: Breakers;
  /** Present once it gives no more slots. */
  readonly closedWith?: Refusal;
  spawn(user: User, task?: Task): Worker;
}

/** Decides which of a pool's workers each waiting request gets, and which idle one makes way for it. */
export class Allocator {
  readonly waiting = new WaitingList({
    dispatch: () => this.dispatch(),
    limits: () => ({
      // Each worker that is stopping makes room for a waiter, who therefore does not count toward the limit.
      length: this.pool.agent.pool.maxQueue + this.stopping,
      patience: this.context.config.timeouts.queue,
    }),
    exhausted: (user, why) => this.exhausted(user, why),
  });
  readonly runPlaces = new RunPlaces(() => ({
    agent: this.pool.agent,
    workers: this.pool.workers,
    peopleWaiting: () =>
      this.waiting.inOrder().filter(({ need }) => !need.isRun && this.fairUseOf(need.user) !== "wait").length,
    hasSeveralUsers: this.hasSeveralUsers,
  }));
  private isDispatchDue = false;

  constructor(
    private readonly pool: AllocatedPool,
    private readonly context: { readonly config: Config },
  ) {}

  get isFull(): boolean {
    return this.pool.workers.length >= this.pool.agent.pool.maxProcesses;
  }

  private get stopping(): number {
    return this.pool.workers.filter((worker) => worker.state.type === "stopping").length;
  }

  private get hasSeveralUsers(): boolean {
    return countUsers(this.context.config, this.pool.agent.name) > 1;
  }

  /** Deferred, because slots come free in the middle of a dispatch too. */
  dispatchSoon(): void {
    if (this.isDispatchDue || this.waiting.size === 0) return;
    this.isDispatchDue = true;
    queueMicrotask(() => {
      this.isDispatchDue = false;
      this.dispatch();
    });
  }

  dispatch(): void {
    const { pool, waiting } = this;
    const promised: User[] = [];
    for (const waiter of waiting.inOrder()) {
      const { need } = waiter;
      try {
        if (pool.closedWith) throw pool.closedWith;
        const worker = workerWithRoom(pool.workers, need) ?? this.anotherWorker(need, promised);
        if (worker) this.assign(waiter, worker);
      } catch (error) {
        waiting.refuse(waiter, error);
      }
    }
  }

  fairUseOf(user: User, promised?: User[]): ReturnType<typeof fairUseOf> {
    if (user.lone) return "take";
    const fairUse = fairUseOf(user, this.pool.workers, this.pool.agent.pool.maxProcesses, promised);
    return fairUse === "take" || !this.hasSeveralUsers ? "take" : fairUse;
  }

  /** Undefined if the request must wait. If a worker is being stopped for it, its user joins `promised`. */
  private anotherWorker(need: Need, promised: User[]): Worker | undefined {
    const { pool } = this;
    const { user, task } = need;
    const breaker = pool.breakers.of(user.name);
    if (breaker.state === "open") throw breaker.refusal();
    const fairUse = this.fairUseOf(user, promised);
    if (fairUse !== "take") {
      const shared = this.takeIdleSlot(need);
      if (shared || fairUse === "wait" || !this.stopIdle(workersOf(pool.workers, user))) return shared;
    }
    const spare = sparesOf(pool.workers, user, task).find((worker) => worker.isSpareFor(need.profile));
    if (spare || !(this.isFull || (need.isRun && this.isLeftForPeople(promised)))) {
      pool.breakers.admit(user.name);
      return spare ?? pool.spawn(user, task);
    }
    const hasUnused = pool.workers.some(({ state }) => state.type !== "serving");
    const shared = hasUnused ? undefined : this.takeIdleSlot(need);
    if (shared) return shared;
    if (this.stopping > promised.length || this.stopIdle(pool.workers)) promised.push(user);
    return undefined;
  }

  /** While a worker is on its way out, a run waits for that one's room, and leaves the rest for people's spares. */
  private isLeftForPeople(promised: User[]): boolean {
    const used = this.pool.workers.filter(({ state }) => state.type !== "spare").length;
    return this.stopping > promised.length && used >= this.runPlaces.workersForRuns;
  }

  /** Hibernates an idle session of the same user, to put this one on its shared worker. */
  private takeIdleSlot(need: Need): Worker | undefined {
    sessionToEvict(this.pool.workers, need)?.hibernate();
    return workerWithRoom(this.pool.workers, need);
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
    this.waiting.serve(waiter, booking);
  }

  private exhausted(user: User, why: string): Refusal {
    const { workers, agent } = this.pool;
    const { name, pool } = agent;
    const own = workersOf(workers, user).length;
    const message =
      own > 0 && workers.filter(isBusy).length < pool.maxProcesses && this.fairUseOf(user) !== "take"
        ? `You have ${own} of the ${pool.maxProcesses} workers of "${name}", the last is kept for other users, ` +
          `and ${why}. Finish or cancel one of your turns, or answer its permission request`
        : `All ${pool.maxProcesses} workers of "${name}" are busy, and ${why}. Try again shortly`;
    return new Refusal("pool_exhausted", `${message}, or raise agents.${name}.pool.maxProcesses.`, {
      agent: name,
    });
  }
}
