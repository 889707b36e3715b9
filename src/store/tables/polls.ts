import { heldByDeadProcess } from "../leases.ts";
import { sql } from "../sql.ts";
import { Table } from "./table.ts";

export interface PollRow {
  /** The repository's name and URL, as `mirrorName` gives them. */
  remote: string;
  /** When its triggers were switched on. What is older starts nothing. Null while it has none. */
  startedAt: number | null;
  /** What has changed before this has been dealt with. It and `startedAt` are by the forge's clock, once this is set. */
  changedSince: number | null;
  dueAt: number;
}

const ROW = sql`remote, started_at as "startedAt", changed_since as "changedSince", due_at as "dueAt"`;

/** How far each repository's forge has been read, and when it is read next. */
export class PollTable extends Table {
  all(): Promise<PollRow[]> {
    return this.db.read(sql`select ${ROW} from polls`);
  }

  /** Adds its row, or switches its triggers on or off. */
  async reset(remote: string, startedAt: number | null): Promise<void> {
    await this.db.write(sql`
      insert into polls (remote, started_at, due_at, holder) values (${remote}, ${startedAt}, 0, '')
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
    return isTaken ? this.firstRow(sql`select ${ROW} from polls where remote = ${remote}`) : undefined;
  }

  async release({ remote, startedAt, changedSince }: PollRow): Promise<void> {
    const isOurs = sql`remote = ${remote} and holder = ${this.db.process}`;
    // Unless its triggers have been switched on or off meanwhile.
    if (startedAt !== null)
      await this.db.write(sql`
        update polls set started_at = ${startedAt}, changed_since = ${changedSince} where ${isOurs} and started_at is not null`);
    await this.db.write(sql`update polls set holder = '' where ${isOurs}`);
  }

  async makeDue(remote: string): Promise<void> {
    await this.db.write(sql`update polls set due_at = 0 where remote = ${remote}`);
  }

  async delete(remote: string): Promise<void> {
    await this.db.erase(sql`delete from polls where remote = ${remote}`);
  }
}
