import { type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

export interface ScheduleRow {
  name: string;
  /** Rises with each change, so that of two nodes which have read the same row, only one acts on it. */
  version: number;
  /** The cron line and zone that `nextAt` comes from. */
  timing: string;
  /** A hash of all its settings. */
  definition: string;
  nextAt: number | null;
  /** The `createdAt` of its latest runs. */
  firedAt: number | null;
  /** 1 until those runs have ended, and been counted in `failures`. */
  isRunning: number;
  /** Firings in a row that have failed. */
  failures: number;
}

/** Where each of the config's schedules stands. */
export class ScheduleTable extends Table {
  all(): Promise<ScheduleRow[]> {
    return this.db.read(sql`
      select name, version, timing, definition, next_at as "nextAt", fired_at as "firedAt",
        is_running as "isRunning", failures from schedules`);
  }

  /** Stores the row as the version after its own, together with `along`. False if another node was first. */
  save(row: ScheduleRow, along: Sql[] = []): Promise<boolean> {
    const { name, version, timing, definition, nextAt, firedAt, isRunning, failures } = row;
    const guard = sql`
      insert into schedules (name, version, timing, definition, next_at, fired_at, is_running, failures)
      values (${name}, ${version + 1}, ${timing}, ${definition}, ${nextAt}, ${firedAt}, ${isRunning}, ${failures})
      on conflict (name) do update set version = excluded.version, timing = excluded.timing,
        definition = excluded.definition, next_at = excluded.next_at, fired_at = excluded.fired_at,
        is_running = excluded.is_running, failures = excluded.failures
      where schedules.version = ${version}`;
    return this.db.write(guard, ...along);
  }

  async delete(name: string): Promise<void> {
    await this.db.erase(sql`delete from schedules where name = ${name}`);
  }
}
