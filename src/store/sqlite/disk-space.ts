import { randomBytes } from "node:crypto";
import { appendFileSync, rmSync, statfsSync, statSync, truncateSync } from "node:fs";
import { dirname, join } from "node:path";
import type Sqlite from "libsql";
import { attempt } from "../../async/slices.ts";
import { ignore } from "../../async/waiting.ts";

/** Enough to copy the longest write-ahead file into the database, and then to write a batch of a delete. */
const RESERVE_BYTES = 12 * 2 ** 20;
const RESERVE_FILE = "gateway.reserve";
const SHRINK_BYTES = 4 * 2 ** 20;
const VACUUM_PAGES = 256;
const LIMIT_INTERVAL = 1000;

/** Keeps a SQLite file able to delete on a full disk, where even a delete needs room to write. */
export class DiskSpace {
  private readonly pageSize: number;
  private isReserveInUse = false;
  private limitedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly db: Sqlite.Database,
    private readonly file: string,
  ) {
    // A write past `ulimit -f` must fail and not kill. Node ignores the signal, but a library can undo that.
    if (!process.listeners("SIGXFSZ").includes(ignore)) process.on("SIGXFSZ", ignore);
    this.pageSize = this.pragma("page_size");
    fillReserve(file);
  }

  /**
   * New pages are written twice, to the write-ahead file and then to the database. If the second copy
   * did not fit, that file could never be reused, so the database may grow by only half of what is free.
   */
  limitGrowth(): void {
    if (performance.now() - this.limitedAt < LIMIT_INTERVAL) return;
    this.limitedAt = performance.now();
    if (!this.isReserveInUse) fillReserve(this.file);
    const pages = Math.floor((sizeOf(this.file) + freeBytes(this.file) / 2) / this.pageSize);
    this.db.exec(`pragma max_page_count = ${Math.min(Math.max(pages, 1), 2 ** 32 - 2)}`);
  }

  /** Lets the next commit reuse the write-ahead file from its start. */
  checkpoint(): void {
    this.limitedAt = Number.NEGATIVE_INFINITY;
    // If it fails, the next commit fails for the same reason, and reports it.
    attempt(() => this.db.exec("pragma wal_checkpoint(passive)"));
  }

  /** The work must not yield, or others would use the room up. */
  withReserve<T>(work: () => T): T {
    releaseReserve(this.file);
    this.checkpoint();
    this.isReserveInUse = true;
    try {
      return work();
    } finally {
      this.isReserveInUse = false;
      fillReserve(this.file);
    }
  }

  get hasFreePages(): boolean {
    return this.pragma("freelist_count") > 0;
  }

  /** Moves a few pages from the end of the file into free ones, and tells if it could. Call it in a transaction. */
  vacuum(): boolean {
    const pages = this.pragma("page_count");
    this.db.exec(`pragma incremental_vacuum(${VACUUM_PAGES})`);
    return this.pragma("page_count") < pages;
  }

  /** The file gets shorter only at a checkpoint, which waits for the disk and so must be worth it. */
  get isWorthShrinking(): boolean {
    const unused = sizeOf(this.file) - this.pragma("page_count") * this.pageSize;
    return unused > Math.min(SHRINK_BYTES, freeBytes(this.file));
  }

  /** Call it once the file has shrunk. */
  onRoomMade(): void {
    this.limitedAt = Number.NEGATIVE_INFINITY;
    fillReserve(this.file);
  }

  private pragma(name: string): number {
    return Number((this.db.prepare(`pragma ${name}`).all() as Record<string, number>[])[0]?.[name]);
  }
}

/**
 * The migration of a file that was created in format 1, which deleting does not shrink. It is no numbered step, since
 * it needs room for two copies, and the data must open without that room too. A later start then tries again.
 */
export function makeShrinkable(db: Sqlite.Database, file: string): void {
  const { auto_vacuum } = db.prepare("pragma auto_vacuum").get() as { auto_vacuum: number };
  if (auto_vacuum !== 0 || freeBytes(file) < 2 * sizeOf(file) + RESERVE_BYTES) return;
  try {
    // By default the library would hold the first copy in memory.
    db.exec("pragma temp_store = file; pragma auto_vacuum = incremental; vacuum");
  } catch {
    // The folder for temporary files may be too small. The database is as it was.
  }
  db.exec("pragma temp_store = default; pragma wal_checkpoint(truncate)");
}

export function releaseReserve(file: string): void {
  rmSync(reserveOf(file), { force: true });
}

/** On a full disk, this gives up a quarter of the reserve, once: room for the turn in which a user deletes files. */
export function lendReserve(dataDir: string): void {
  const file = join(dataDir, RESERVE_FILE);
  if (sizeOf(file) >= RESERVE_BYTES && freeBytes(file) < RESERVE_BYTES / 4)
    truncateSync(file, 0.75 * RESERVE_BYTES);
}

/** On a disk that is nearly full it takes less, so that agents can still start. */
function fillReserve(file: string): void {
  const held = sizeOf(reserveOf(file));
  const missing = Math.floor(Math.min(RESERVE_BYTES, 0.75 * (held + freeBytes(file)))) - held;
  // Zeros would take no room on a file system that compresses. What does not fit is tried again later.
  if (missing > 0) attempt(() => appendFileSync(reserveOf(file), randomBytes(missing)));
}

function reserveOf(file: string): string {
  return join(dirname(file), RESERVE_FILE);
}

export function sizeOf(file: string): number {
  return statSync(file, { throwIfNoEntry: false })?.size ?? 0;
}

/** Some network file systems do not say, and count as endless. */
function freeBytes(file: string): number {
  const space = attempt(() => statfsSync(dirname(file)));
  return space && space.blocks > 0 ? space.bavail * space.bsize : Number.POSITIVE_INFINITY;
}
