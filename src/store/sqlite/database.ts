import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Sqlite from "libsql";
import { afterInput } from "../../async/after-input.ts";
import { ignore } from "../../async/waiting.ts";
import type { Database } from "../database.ts";
import { codeOf, Faults } from "../faults.ts";
import { EACH_SESSION, pendingMigrations } from "../migrations.ts";
import type { Sql } from "../sql.ts";
import { Checkpointer, WAL_BYTES } from "./checkpointer.ts";
import { DiskSpace, makeShrinkable, releaseReserve, sizeOf } from "./disk-space.ts";
import { Journal, type JournalRow } from "./journal.ts";

export const DATABASE_FILE = "gateway.db";

/** How long a statement waits for another process's lock. SQLite's own waiting would block the event loop. */
const LOCK_PATIENCE = 5000;
const LOCK_RETRY = 10;

const isLocked = (error: unknown) => codeOf(error).startsWith("SQLITE_BUSY");
/** A quota, or a limit on a file's size, comes as an I/O error. */
const isOutOfRoom = (error: unknown) => /^SQLITE_(FULL|IOERR)/.test(codeOf(error));
const stopsWrites = (error: unknown) => /^SQLITE_(BUSY|FULL|IOERR|READONLY|CANTOPEN)/.test(codeOf(error));

interface Write {
  /** Runs in a transaction, and may run again after a rollback. */
  apply(): boolean;
  erases: boolean;
  deadline: number;
  resolve(applied: boolean): void;
  reject(error: unknown): void;
}

/** SQLite in a data folder. All the writes of one turn of the event loop share a commit. */
export class SqliteDatabase implements Database {
  readonly dialect = "sqlite";
  readonly node = null;
  readonly process = randomUUID();
  readonly faults = new Faults((...statements) => this.write(...statements));
  readonly appender: Journal;
  private readonly checkpointer: Checkpointer;
  private readonly lock: Sqlite.Database;
  private readonly db: Sqlite.Database;
  private readonly space: DiskSpace;
  private readonly prepared = new Map<string, Sqlite.Statement>();
  private waiting: Write[] = [];

  constructor(dataDir: string) {
    mkdirSync(dataDir, { recursive: true, mode: 0o700 });
    const file = join(dataDir, DATABASE_FILE);
    this.lock = lockFolder(dataDir);
    try {
      this.db = openOnAnyDisk(file);
      this.space = new DiskSpace(this.db, file);
      this.checkpointer = new Checkpointer(file);
      this.appender = this.openJournal();
    } catch (error) {
      this.lock.close();
      throw error;
    }
  }

  async read<Row>({ sql, values }: Sql): Promise<Row[]> {
    for (const deadline = performance.now() + LOCK_PATIENCE; ; await sleep(LOCK_RETRY)) {
      try {
        return this.prepare(sql).all(values) as Row[];
      } catch (error) {
        if (!isLocked(error)) this.prepared.delete(sql);
        if (!isLocked(error) || performance.now() > deadline) throw this.faults.report(error);
      }
    }
  }

  write(...statements: Sql[]): Promise<boolean> {
    return this.enqueue(() => this.apply(statements), false);
  }

  async erase(statement: Sql): Promise<boolean> {
    const applied = await this.enqueue(() => this.apply([statement]), true);
    // The data is gone even if this fails, and the next erase takes up the pages that are left.
    if (applied) await this.returnFreePages().catch(ignore);
    return applied;
  }

  async close(): Promise<void> {
    this.faults.stop();
    await this.appender.close();
    this.commitWaiting();
    while (this.waiting.length > 0 || this.checkpointer.running) await sleep(LOCK_RETRY);
    this.checkpointer.close();
    if (!this.db.open) return;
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

  private openJournal(): Journal {
    const rows = this.prepare("select id, batches from journal order by id").all() as JournalRow[];
    const head = this.prepare("select coalesce(max(last_seq), 0) as seq from log where session = ?1");
    return new Journal(this, rows, (key) => (head.get([key]) as { seq: number }).seq);
  }

  private async returnFreePages(): Promise<void> {
    for (let hasMoved = true; hasMoved && this.db.open && this.space.hasFreePages; ) {
      hasMoved = await this.enqueue(() => this.space.vacuum(), true);
      if (!this.db.open || !this.space.isWorthShrinking) continue;
      await this.checkpointer.run();
      this.space.onRoomMade();
    }
  }

  private enqueue(apply: () => boolean, erases: boolean): Promise<boolean> {
    return new Promise((resolve, reject) => {
      const deadline = performance.now() + LOCK_PATIENCE;
      // Twice, to go behind the logs' writers, which close their batches in the same round.
      if (this.waiting.push({ apply, erases, deadline, resolve, reject }) === 1)
        afterInput(() => afterInput(() => this.commitWaiting()));
    });
  }

  private commitWaiting(): void {
    const { running, holdsWrites } = this.checkpointer;
    // On a full disk an erase makes a checkpoint of its own, and only one can run at a time.
    if (running && (holdsWrites || this.waiting.some(({ erases }) => erases))) {
      void running.then(() => this.commitWaiting());
      return;
    }
    const writes = this.waiting;
    this.waiting = [];
    const error = writes.length > 0 && this.commit(writes);
    if (isLocked(error)) this.waitForLock(writes, error);
    else if (error) this.commitEach(writes, error);
    else if (writes.length > 0) this.checkpointer.afterCommit();
  }

  /** One bad write must not fail its neighbours. */
  private commitEach(writes: Write[], firstError: unknown): void {
    if (isOutOfRoom(firstError)) this.space.checkpoint();
    for (const [index, write] of writes.entries()) {
      let error = this.commit([write]);
      if (write.erases && isOutOfRoom(error)) error = this.space.withReserve(() => this.commit([write]));
      if (isLocked(error)) {
        this.waitForLock(writes.slice(index), error);
        return;
      }
      if (error) this.refuse(write, error);
    }
  }

  /** Later writes queue up behind these. */
  private waitForLock(writes: Write[], error: unknown): void {
    const now = performance.now();
    for (const write of writes) {
      if (now > write.deadline) this.refuse(write, error);
      else this.waiting.push(write);
    }
    if (this.waiting.length > 0) setTimeout(() => this.commitWaiting(), LOCK_RETRY);
  }

  private refuse(write: Write, error: unknown): void {
    write.reject(this.faults.report(error, { stopsWrites: stopsWrites(error) }));
  }

  /** Gives the error, if nothing was written. */
  private commit(writes: Write[]): unknown {
    try {
      if (!this.db.open) throw new Error("it is closed");
      // Not prepared: the library leaves a statement that met a lock running, which fails every later commit.
      this.db.exec("begin immediate");
      this.space.limitGrowth();
      const applied = writes.map((write) => write.apply());
      this.db.exec("commit");
      for (const [index, write] of writes.entries()) write.resolve(applied[index] === true);
      return undefined;
    } catch (error) {
      if (this.db.open && this.db.inTransaction) this.db.exec("rollback");
      if (!isLocked(error)) this.prepared.clear();
      return error;
    }
  }

  private apply(statements: Sql[]): boolean {
    return statements.every(
      ({ sql, values }, index) => this.prepare(sql).run(values).changes > 0 || index > 0,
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
    if (codeOf(error) !== "SQLITE_BUSY") throw error;
    throw new Error(
      `Another gateway is using the data folder ${dataDir}. Stop it, or give this one its own dataDir.`,
    );
  }
}

/** Even reading needs a little room, for the index of the write-ahead file. */
function openOnAnyDisk(file: string): Sqlite.Database {
  try {
    return openAndMigrate(file);
  } catch (error) {
    if (!isOutOfRoom(error)) throw error;
    releaseReserve(file);
    return openAndMigrate(file);
  }
}

function openAndMigrate(file: string): Sqlite.Database {
  const isNew = sizeOf(file) === 0;
  const db = new Sqlite(file);
  // So that deleting shrinks the file. It can be chosen only before the first write.
  if (isNew) db.exec("pragma auto_vacuum = incremental");
  // A commit survives the death of the process without waiting for the disk.
  db.exec("pragma busy_timeout = 2000; pragma journal_mode = wal; pragma synchronous = normal");
  db.exec(`pragma journal_size_limit = ${WAL_BYTES}`);
  // Deleted text is overwritten wherever that costs no extra write, so an erased user's is not left in the file.
  db.exec("pragma secure_delete = fast");
  // Each streaming session keeps a page of the log's index in use, and the default holds only 500.
  db.exec("pragma cache_size = -16384");
  let { user_version: version } = db.prepare("pragma user_version").get() as { user_version: number };
  for (const step of pendingMigrations("sqlite", version, file)) {
    const isWhole = !step.includes(EACH_SESSION);
    if (!isWhole) runForEachSession(db, step);
    db.exec(`begin immediate; ${isWhole ? step : ""}; pragma user_version = ${++version}; commit`);
  }
  makeShrinkable(db, file);
  db.exec("pragma busy_timeout = 0; pragma wal_autocheckpoint = 0");
  return db;
}

function runForEachSession(db: Sqlite.Database, step: string): void {
  const statement = db.prepare(step);
  for (const session of db.prepare("select key from sessions").pluck().all()) statement.run({ session });
}
