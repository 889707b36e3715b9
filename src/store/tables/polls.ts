import { heldByDeadProcess } from "../leases.ts";
import { sql } from "../sql.ts";
import type { RoundPlace } from "./rounds.ts";
import { Table } from "./table.ts";

export interface PollRow {
  /** The repository's name and URL, as `mirrorName` gives them. */
  remote: string;
  /** When its triggers were switched on. What is older starts nothing. Null while it has none. */
  startedAt: number | null;
  /** The issues and pull requests that could not be dealt with, and are read again. */
  failed: Omit<RoundPlace, "remote">[];
  /** Any other that has changed before this has been dealt with. It and `startedAt` are by the forge's clock, once this is set. */
  changedSince: number | null;
  dueAt: number;
}

const ROW = sql`remote, started_at as "startedAt", changed_since as "changedSince", due_at as "dueAt"`;

/** How far each repository's forge has been read, and when it is read next. */
export class PollTable extends Table {
  all(): Promise<Omit<PollRow, "failed">[]> {
    return this.db.read(sql`select ${ROW} from polls`);
  }

  /** Adds its row, or switches its triggers on or off. */
  async reset(remote: string, startedAt: number | null): Promise<void> {
    await this.db.write(sql`
      insert into polls (remote, started_at, failed, due_at, holder) values (${remote}, ${startedAt}, '[]', 0, '')
      on conflict (remote) do update set started_at = excluded.started_at, changed_since = null, due_at = 0
      where (polls.started_at is null) <> (excluded.started_at is null)`);
  }

  /** Takes a poll that is due, until `release`. Undefined if another node has it, or has just made it. */
  async claim(remote: string, nextAt: number): Promise<PollRow | undefined> {
    const { process } = this.db;
    // A later time than the next is from a longer interval, or from before the clock was set back.
    const isTaken = await this.db.write(sql`
      update polls set holder = ${process}, due_at = ${nextAt}
      where remote = ${remote} and (due_at <= ${Date.now()} or due_at > ${nextAt})
        and (holder in ('', ${process}) or ${heldByDeadProcess(this.db, "holder")})`);
    if (!isTaken) return undefined;
    const row = await this.firstRow<Omit<PollRow, "failed"> & { failed: string }>(sql`
      select ${ROW}, failed from polls where remote = ${remote}`);
    return row && { ...row, failed: JSON.parse(row.failed) };
  }

  async release({ remote, startedAt, changedSince, failed }: PollRow): Promise<void> {
    const isOurs = sql`remote = ${remote} and holder = ${this.db.process}`;
    // Unless its triggers have been switched on or off meanwhile.
    if (startedAt !== null)
      await this.db.write(sql`
        update polls set started_at = ${startedAt}, changed_since = ${changedSince}, failed = ${JSON.stringify(failed)}
        where ${isOurs} and started_at is not null`);
    await this.db.write(sql`update polls set holder = '' where ${isOurs}`);
  }

  async makeDue(remote: string): Promise<void> {
    await this.db.write(sql`update polls set due_at = 0 where remote = ${remote}`);
  }

  async delete(remote: string): Promise<void> {
    await this.db.erase(sql`delete from polls where remote = ${remote}`);
  }
}
