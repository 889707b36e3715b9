import { mkdirSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { afterInput } from "./after-input.ts";
import { type Database, type Statement, storageFailed, type Value } from "./database.ts";
import { pendingMigrations } from "./migrations.ts";

export const DATABASE_FILE = "gateway.db";

interface Write {
  statements: Statement[];
  resolve(applied: boolean): void;
  reject(error: unknown): void;
}

/** SQLite in a data folder. All the writes of one turn of the event loop share a commit. */
export class SqliteDatabase implements Database {
  readonly dialect = "sqlite";
  readonly node = null;
  private readonly lock: Sqlite.Database;
  private readonly db: Sqlite.Database;
  private readonly prepared = new Map<string, Sqlite.Statement>();
  private waiting: Write[] = [];

  constructor(dataDir: string) {
    mkdirSync(dataDir, { recursive: true, mode: 0o700 });
    this.lock = lockFolder(dataDir);
    try {
      this.db = openAndMigrate(join(dataDir, DATABASE_FILE));
    } catch (error) {
      this.lock.close();
      throw error;
    }
  }

  async read<Row>(sql: string, ...values: Value[]): Promise<Row[]> {
    try {
      return this.prepare(sql).all(values) as Row[];
    } catch (error) {
      this.prepared.delete(sql);
      throw storageFailed(error);
    }
  }

  write(...statements: Statement[]): Promise<boolean> {
    return new Promise((resolve, reject) => {
      // Twice, to go behind the logs' writers, which close their batches in the same round.
      if (this.waiting.push({ statements, resolve, reject }) === 1)
        afterInput(() => afterInput(() => this.commitWaiting()));
    });
  }

  async close(): Promise<void> {
    if (!this.db.open) return;
    this.commitWaiting();
    try {
      // The library frees its handle only when collected, which is too late for SQLite's own checkpoint.
      this.db.exec("pragma wal_checkpoint(truncate)");
    } catch {
      // With a full disk the write-ahead file stays, and holds the same data.
    }
    this.prepared.clear();
    this.db.close();
    this.lock.close();
  }

  private commitWaiting(): void {
    const writes = this.waiting;
    this.waiting = [];
    if (writes.length > 0) this.commit(writes);
  }

  private commit(writes: Write[]): void {
    try {
      if (!this.db.open) throw new Error("it is closed");
      this.prepare("begin immediate").run([]);
      const applied = writes.map(({ statements }) => this.apply(statements));
      this.prepare("commit").run([]);
      for (const [index, write] of writes.entries()) write.resolve(applied[index] === true);
    } catch (error) {
      if (this.db.open && this.db.inTransaction) this.db.exec("rollback");
      this.prepared.clear();
      // One bad write must not fail its neighbours.
      if (writes.length > 1) for (const write of writes) this.commit([write]);
      else writes[0]?.reject(storageFailed(error));
    }
  }

  private apply(statements: Statement[]): boolean {
    return statements.every(
      ([sql, ...values], index) => this.prepare(sql).run(values).changes > 0 || index > 0,
    );
  }

  private prepare(sql: string): Sqlite.Statement {
    let statement = this.prepared.get(sql);
    if (!statement) {
      if (!this.db.open) throw new Error("it is closed");
      statement = this.db.prepare(sql);
      this.prepared.set(sql, statement);
    }
    return statement;
  }
}

/** An open transaction on an empty database: a lock that the kernel frees however the process ends. */
function lockFolder(dataDir: string): Sqlite.Database {
  const lock = new Sqlite(join(dataDir, "gateway.lock"));
  try {
    lock.exec("pragma journal_mode = off; begin exclusive");
    return lock;
  } catch (error) {
    lock.close();
    if ((error as { code?: string }).code !== "SQLITE_BUSY") throw error;
    throw new Error(
      `Another gateway is using the data folder ${dataDir}. Stop it, or give this one its own dataDir.`,
    );
  }
}

function openAndMigrate(file: string): Sqlite.Database {
  const db = new Sqlite(file);
  // A commit survives the death of the process without waiting for the disk.
  db.exec("pragma busy_timeout = 2000; pragma journal_mode = wal; pragma synchronous = normal");
  // Each streaming session keeps a page of the log's index in use, and the default holds only 500.
  db.exec("pragma cache_size = -16384");
  let { user_version: version } = db.prepare("pragma user_version").get() as { user_version: number };
  for (const step of pendingMigrations("sqlite", version, file)) {
    db.exec(`begin immediate; ${step}; pragma user_version = ${++version}; commit`);
  }
  return db;
}
