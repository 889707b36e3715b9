import { open } from "node:fs/promises";
import AsyncSqlite from "libsql/promise";
import { ignore } from "../../async/waiting.ts";
import { sizeOf } from "./disk-space.ts";

/** The write-ahead file is cut back to this whenever it is reused, so a longer one is due for a checkpoint. */
export const WAL_BYTES = 4 * 2 ** 20; // A larger one makes checkpoints longer, and the p99 delay worse.
/** Past this, writes wait for the checkpoint. */
const MAX_WAL_BYTES = 2 * WAL_BYTES;
const LOOK_INTERVAL = 2;
/** A commit does not wait for the disk. Left to the kernel, it would not be there for half a minute. */
const FLUSH_DELAY = 1000;

/**
 * Copies SQLite's write-ahead file into the database. That waits for the disk, so it is done on a thread of the
 * library's, through a connection of its own.
 */
export class Checkpointer {
  /** Never rejects. */
  running?: Promise<void>;
  private db?: AsyncSqlite;
  private isFinishing = false;
  private lookedAt = 0;
  private flushTimer?: NodeJS.Timeout;

  constructor(private readonly file: string) {}

  get holdsWrites(): boolean {
    return this.running !== undefined && (this.isFinishing || this.walBytes > MAX_WAL_BYTES);
  }

  afterCommit(): void {
    this.flushTimer ??= setTimeout(() => this.flush().catch(ignore), FLUSH_DELAY).unref();
    const now = performance.now();
    if (this.running || now - this.lookedAt < LOOK_INTERVAL) return;
    this.lookedAt = now;
    if (this.walBytes > WAL_BYTES) void this.run();
  }

  run(): Promise<void> {
    this.running ??= this.copy().finally(() => {
      this.running = undefined;
      this.isFinishing = false;
    });
    return this.running;
  }

  close(): void {
    clearTimeout(this.flushTimer);
    this.db?.close();
    this.db = undefined;
  }

  /** SQLite holds no lock on this file, so closing a second handle on it takes none away. */
  private async flush(): Promise<void> {
    this.flushTimer = undefined;
    await using wal = await open(`${this.file}-wal`, "r+");
    await wal.datasync();
  }

  private get walBytes(): number {
    return sizeOf(`${this.file}-wal`);
  }

  /**
   * The file is reused only once all of it has been copied, so writes wait for the last pass. Each pass copies
   * what was written during the one before, which keeps that wait short.
   */
  private async copy(): Promise<void> {
    try {
      this.db ??= new AsyncSqlite(this.file, {});
      await this.db.exec("pragma synchronous = normal; pragma wal_checkpoint(passive)");
      await this.db.exec("pragma wal_checkpoint(passive)");
      this.isFinishing = true;
      await this.db.exec("pragma wal_checkpoint(passive)");
    } catch {
      // The data is safe in the write-ahead file. A commit will fail for the same reason, and report it.
    }
  }
}
