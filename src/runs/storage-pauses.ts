import { LRUCache } from "lru-cache";
import { MINUTE } from "../../client/durations.ts";

const FIRST = 1000;
const LONGEST = 5 * MINUTE;

/**
 * Keeps a node whose disk or database fails from taking one run after another, only to fail them all. Each user has
 * their own pause, since an agent can claim such a failure.
 */
export class StoragePauses {
  private readonly byUser = new LRUCache<string, { since: number; length: number }>({ max: 10_000 });

  isOn(user: string): boolean {
    const pause = this.byUser.get(user);
    return pause !== undefined && Date.now() < pause.since + pause.length;
  }

  /** Takes a run that has stopped here. Those that were at work together when the fault came count as one. */
  note(user: string, takenAt: number, hasFailed: boolean): void {
    const { since = 0, length = 0 } = this.byUser.get(user) ?? {};
    if (takenAt < since) return;
    if (hasFailed)
      this.byUser.set(user, { since: Date.now(), length: Math.min(LONGEST, Math.max(FIRST, 2 * length)) });
    else this.byUser.delete(user);
  }
}
