import { LRUCache } from "lru-cache";
import { eraseRows } from "../erase-rows.ts";
import { type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

const PAGE_LINES = 50;
export const MAX_TRACE_LINES = 10_000;
export const MAX_TRACE_BYTES = 16 * 2 ** 20;
/** A line counts for this much more, so that a trim also comes after some 500 short ones. */
const LINE_BYTES = 4096;
const BYTES_BETWEEN_TRIMS = 2 * 2 ** 20;
/** Of lines that wait to be written. One session cannot take all of it. */
const MAX_WAITING_BYTES = 32 * 2 ** 20;
export const MAX_WAITING_BYTES_EACH = 4 * 2 ** 20;

/** These lines stand where messages are missing. */
const TRIMMED = JSON.stringify({
  gap: "trimmed",
  note: "Earlier messages were dropped. A trace keeps about the last 10,000 messages or 16 MB.",
});
const SKIPPED = JSON.stringify({
  gap: "skipped",
  note: "Messages were skipped here, as they came faster than they could be stored.",
});

/** Each traced session's raw exchange with its agent, as JSON Lines. */
export class TraceTable extends Table {
  private waiting = emptyBatch();
  private written: Promise<unknown> = Promise.resolve();
  /** A trace that is not in here may have grown under another process, and is due. */
  private readonly untrimmedBytes = new LRUCache<number, number>({ max: 1000 });

  /**
   * Lines that come together are written together, and never past a write that is under way. One that
   * finds too many waiting is skipped, and the trace says so.
   */
  add(key: number, line: string): Promise<unknown> {
    const { waiting } = this;
    const { bytes = 0, lines = 0, last } = waiting.sizeOf.get(key) ?? {};
    const wanted = Buffer.byteLength(line);
    const isFull = waiting.inserts.length >= MAX_TRACE_LINES || waiting.bytes + wanted > MAX_WAITING_BYTES;
    const [kept, size] =
      isFull || bytes + wanted > MAX_WAITING_BYTES_EACH ? [SKIPPED, SKIPPED.length] : [line, wanted];
    if (kept === SKIPPED && last === SKIPPED) return this.written;
    waiting.sizeOf.set(key, { bytes: bytes + size, lines: lines + 1, last: kept });
    waiting.bytes += size;
    if (waiting.inserts.push(sql`insert into traces (session, line) values (${key}, ${kept})`) === 1) {
      const write = () => this.writeWaiting();
      this.written = this.written.then(write, write);
    }
    return this.written;
  }

  /** Drops all but the newest lines, and leaves a line that says so in their place. */
  async trim(key: number): Promise<void> {
    this.untrimmedBytes.set(key, 0);
    const newestDropped = await this.firstValue<number>(sql`
      select id from (
        select id, count(*) over newer as lines, sum(size) over newer as bytes
        from (select id, octet_length(line) as size from traces where session = ${key}) as sizes
        window newer as (order by id desc)
      ) as totals where lines > ${MAX_TRACE_LINES} or bytes > ${MAX_TRACE_BYTES} order by id desc limit 1`);
    if (newestDropped === undefined) return;
    await this.db.erase(sql`update traces set line = ${TRIMMED} where id = ${newestDropped}`);
    await eraseRows(this.db, "traces", key, newestDropped - 1);
  }

  /** Resolves when the lines added so far are stored, or lost. */
  async flushed(): Promise<void> {
    await Promise.allSettled([this.written]);
  }

  async *lines(key: number): AsyncGenerator<string> {
    for (let after: number | undefined = 0; after !== undefined; ) {
      const rows: { id: number; line: string }[] = await this.db.read(sql`
        select id, line from traces where session = ${key} and id > ${after} order by id limit ${PAGE_LINES}`);
      for (const { line } of rows) yield `${line}\n`;
      after = rows.at(-1)?.id;
    }
  }

  private async writeWaiting(): Promise<void> {
    const { inserts, sizeOf } = this.waiting;
    this.waiting = emptyBatch();
    await this.db.write(...inserts);
    for (const [key, { bytes, lines }] of sizeOf) {
      const untrimmed = (this.untrimmedBytes.get(key) ?? BYTES_BETWEEN_TRIMS) + bytes + lines * LINE_BYTES;
      if (untrimmed >= BYTES_BETWEEN_TRIMS) await this.trim(key);
      else this.untrimmedBytes.set(key, untrimmed);
    }
  }
}

function emptyBatch() {
  const sizeOf = new Map<number, { bytes: number; lines: number; last: string }>();
  return { inserts: [] as Sql[], bytes: 0, sizeOf };
}
