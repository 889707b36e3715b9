import { LRUCache } from "lru-cache";
import { Refusal } from "../rpc/errors.ts";
import type { RunQueueTable } from "../store/tables/run-queue.ts";

const MOST = { runs: 10_000, bytes: 2 ** 30 };
/** Other nodes add to the queue too, so a count is trusted only for this long. */
const TRUSTED_FOR = 1000;

type Totals = typeof MOST;

/** Bounds each user's part of the queue. Counting it for every new run would make a long queue slow to fill. */
export class QueueLimit {
  /** What was counted, plus what this node has let in since. Runs have also left, so it errs on the high side. */
  private readonly estimates = new LRUCache<string, Promise<Totals>>({ max: 10_000, ttl: TRUSTED_FOR });

  constructor(private readonly table: RunQueueTable) {}

  /** Throws unless the user has room for a request of this size. */
  async admit(owner: string, size: number): Promise<void> {
    const fits = ({ runs, bytes }: Totals) => runs < MOST.runs && bytes + size <= MOST.bytes;
    let totals = await this.estimates.get(owner);
    if (!totals || !fits(totals)) totals = await this.count(owner);
    if (!fits(totals)) {
      const message =
        `Your queue is full: it holds up to ${MOST.runs} runs, and ${MOST.bytes / 2 ** 30} GB of requests. ` +
        "Wait for some to start, or cancel some.";
      throw new Refusal("quota_exceeded", message);
    }
    totals.runs++;
    totals.bytes += size;
  }

  private count(owner: string): Promise<Totals> {
    const counting = this.table.waitingOf(owner);
    this.estimates.set(owner, counting);
    counting.catch(() => this.estimates.delete(owner));
    return counting;
  }
}
