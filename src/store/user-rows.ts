import { setTimeout as sleep } from "node:timers/promises";
import { raw, sql } from "./sql.ts";
import { Journal } from "./sqlite/journal.ts";
import { Table } from "./tables/table.ts";

const DATA_TABLES = ["sessions", "runs", "tokens"];
/** These outlive an erasure. */
const RECORD_TABLES = ["audit", "usage", "accounts"];
const CHECKPOINT_TRIES = 20;
const CHECKPOINT_PAUSE = 50;

/** One user's rows, across the tables. */
export class UserRows extends Table {
  hasData(owner: string): Promise<boolean> {
    return this.isIn(DATA_TABLES, owner);
  }

  hasBeenSeen(owner: string): Promise<boolean> {
    return this.isIn([...DATA_TABLES, ...RECORD_TABLES], owner);
  }

  /** The folders that their sessions work in. */
  folders(owner: string): Promise<string[]> {
    return this.values(sql`select distinct cwd from sessions where owner = ${owner}`);
  }

  /** Another user who has a session in this folder, or below it. */
  otherUserIn(folder: string, owner: string): Promise<string | undefined> {
    const start = `${folder}/`;
    return this.firstValue(sql`
      select owner from sessions
      where owner not in (${owner}, '') and substr(cwd || '/', 1, length(${start})) = ${start} limit 1`);
  }

  /** With the expired tokens, the unsent notifications, what others have shared with them, and the connections and questions that a dead node has left. */
  async eraseRest(owner: string): Promise<void> {
    const tables = [
      "tokens",
      "connections",
      "notifications",
      "viewers",
      ...(this.db.dialect === "postgres" ? ["approvals"] : []),
    ];
    for (const table of tables) await this.db.erase(sql`delete from ${raw(table)} where owner = ${owner}`);
  }

  /** On SQLite, moves the newest entries of all logs out of the rows that sessions share. */
  async emptyJournal(): Promise<void> {
    if (this.db.appender instanceof Journal) await this.db.appender.compactAll();
  }

  /** SQLite's write-ahead file holds old copies of what has been deleted. A backup that is being read keeps it. */
  async emptyWriteAheadFile(): Promise<void> {
    if (this.db.dialect !== "sqlite") return;
    for (let tries = 0; tries < CHECKPOINT_TRIES; tries++) {
      const [outcome] = await this.db.read<{ busy: number }>(sql`pragma wal_checkpoint(truncate)`);
      if (!outcome?.busy) return;
      await sleep(CHECKPOINT_PAUSE);
    }
  }

  private async isIn(tables: string[], owner: string): Promise<boolean> {
    for (const table of tables) {
      if (await this.hasRows(sql`select 1 from ${raw(table)} where owner = ${owner} limit 1`)) return true;
    }
    return false;
  }
}
