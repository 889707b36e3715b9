import { DAY } from "../../client/durations.ts";
import { chore } from "../async/chores.ts";
import type { RunTable } from "../store/tables/runs.ts";

const KEPT_FOR = 7 * DAY;
const MOST_PER_USER = { runs: 10_000, bytes: 256 * 2 ** 20 };
const INTERVAL = 60_000;

/** Deletes the runs that ended long ago, and those past their user's bounds. */
export class Retention {
  /** The users who have had a run end since the last time. */
  private readonly grown = new Set<string>();
  readonly sweep = chore(
    (now) => this.prune(now),
    () => INTERVAL,
  );

  constructor(private readonly table: RunTable) {}

  noteEnded(owner: string): void {
    this.grown.add(owner);
  }

  private async prune(now: number): Promise<void> {
    await this.table.deleteEndedBefore(now - KEPT_FOR);
    for (const owner of [...this.grown]) {
      this.grown.delete(owner);
      await this.table.trim(owner, MOST_PER_USER);
    }
  }
}
