import { ignore } from "../async/waiting.ts";
import { reportFault } from "../faults.ts";

/* Work is counted in bytes of JSON, which predict time well enough and cost nothing to measure. */

/** What one user may have done in one turn of the event loop: a few milliseconds' worth. */
const SLICE = 256 * 1024;
/** One message cannot be cut into slices. After more than this, its user waits about as long as it took. */
const HEAVY = 2 * 2 ** 20;
const BYTES_PER_MILLISECOND = 100_000;

/** Runs one user's work in order, and leaves the event loop to other users in between. */
export class Pacer {
  private spent = 0;
  private waiting: (() => void)[] = [];
  private next = 0;
  private lastRead = Promise.resolve();

  /** True if the work ran at once. It should `spend` what it costs. */
  run(work: () => void): boolean {
    const isFree = this.spent < SLICE && this.next === this.waiting.length;
    if (isFree) work();
    else this.waiting.push(work);
    return isFree;
  }

  /** Resolves when it is the turn of work that costs this much. */
  admit(cost: number): Promise<void> {
    return new Promise((resolve) => this.run(() => resolve(this.spend(cost))));
  }

  /** For a read whose cost is known only afterwards. One at a time, so that each is charged before the next. */
  read<T>(work: () => Promise<T>, costOf: (result: T) => number): Promise<T> {
    const result = this.lastRead.then(() => this.admit(0)).then(work);
    this.lastRead = result.then((value) => this.spend(costOf(value)), ignore);
    return result;
  }

  spend(cost: number): void {
    if (cost <= 0) return;
    if (this.spent === 0) setImmediate(() => this.endSlice());
    this.spent += cost;
  }

  private endSlice(): void {
    if (this.spent < HEAVY) this.resume();
    else setTimeout(() => this.resume(), this.spent / BYTES_PER_MILLISECOND);
  }

  private resume(): void {
    this.spent = 0;
    while (this.spent < SLICE && this.next < this.waiting.length) {
      try {
        this.waiting[this.next++]?.();
      } catch (error) {
        reportFault(error);
      }
    }
    if (this.next === 0) return;
    this.waiting = this.waiting.slice(this.next);
    this.next = 0;
  }
}
