import { durationText } from "../../client/wording.ts";
import { Deadline, Deferred, onAbort } from "../async/waiting.ts";
import type { User } from "../users/user.ts";
import { FairQueue } from "./fair-queue.ts";
import type { Need } from "./placement.ts";
import type { Booking } from "./worker.ts";

export interface Waiter {
  need: Need;
  assigned: Deferred<Booking>;
}

/** What the list asks of its pool. */
interface WaitingPool {
  /** Gives out the slots that are free. */
  dispatch(): void;
  /** How many people may wait, and for how many milliseconds. */
  limits(): { length: number; patience: number };
  exhausted(user: User, why: string): Error;
}

/** The requests that wait for a worker of one pool. People go before runs, and among each, users take turns. */
export class WaitingList {
  private readonly people = new FairQueue<Waiter>();
  /** The queue of runs lets few in, and each has a time limit of its own. So these have no limits here. */
  private readonly runs = new FairQueue<Waiter>();

  constructor(private readonly pool: WaitingPool) {}

  get size(): number {
    return this.people.size + this.runs.size;
  }

  get hasPeople(): boolean {
    return this.people.size > 0;
  }

  inOrder(): Waiter[] {
    return [...this.people.inOrder(), ...this.runs.inOrder()];
  }

  async wait(need: Need, signal: AbortSignal): Promise<Booking> {
    const { pool, people } = this;
    const waiter: Waiter = { need, assigned: new Deferred() };
    this.queueOf(waiter).add(need.user.name, waiter);
    pool.dispatch();
    const { length, patience } = pool.limits();
    if (!need.isRun && people.size > length) {
      const loser = people.greediest(need.user.name) ?? waiter;
      this.refuse(loser, pool.exhausted(loser.need.user, "its queue is full"));
    }
    const timedOut = () => pool.exhausted(need.user, `none came free within ${durationText(patience)}`);
    using deadline = need.isRun ? undefined : new Deadline(patience, timedOut, signal);
    using _watch = onAbort(deadline?.signal ?? signal, (reason) => this.refuse(waiter, reason));
    return await waiter.assigned.promise;
  }

  serve(waiter: Waiter, booking: Booking): void {
    const { name } = waiter.need.user;
    this.queueOf(waiter).remove(name, waiter);
    this.queueOf(waiter).served(name);
    waiter.assigned.resolve(booking);
  }

  refuse(waiter: Waiter, error: unknown): void {
    this.queueOf(waiter).remove(waiter.need.user.name, waiter);
    waiter.assigned.reject(error);
  }

  private queueOf({ need }: Waiter): FairQueue<Waiter> {
    return need.isRun ? this.runs : this.people;
  }
}
