import type { Database, Statement } from "./database.ts";

const PAGE_LINES = 200;
export const MAX_TRACE_LINES = 10_000;

/** Each traced session's raw exchange with its agent, as JSON Lines. */
export class TraceTable {
  private readonly waiting: Statement[] = [];
  private written: Promise<unknown> = Promise.resolve();

  constructor(private readonly db: Database) {}

  /** Lines that come together are written together, and never past a write that is under way. */
  add(key: number, line: string): Promise<unknown> {
    const insert = "insert into traces (session, line) values (?1, ?2)";
    if (this.waiting.length >= MAX_TRACE_LINES || this.waiting.push([insert, key, line]) > 1)
      return this.written;
    const write = () => this.db.write(...this.waiting.splice(0));
    this.written = this.written.then(write, write);
    return this.written;
  }

  /** Drops all but the newest lines. */
  async trim(key: number): Promise<void> {
    await this.db.write([
      `delete from traces where session = ?1
       and id <= (select id from traces where session = ?1 order by id desc limit 1 offset ?2)`,
      ...[key, MAX_TRACE_LINES],
    ]);
  }

  /** Resolves when the lines added so far are stored, or lost. */
  async flushed(): Promise<void> {
    await Promise.allSettled([this.written]);
  }

  async *lines(key: number): AsyncGenerator<string> {
    for (let after: number | undefined = 0; after !== undefined; ) {
      const rows: { id: number; line: string }[] = await this.db.read(
        "select id, line from traces where session = ?1 and id > ?2 order by id limit ?3",
        ...[key, after, PAGE_LINES],
      );
      for (const { line } of rows) yield `${line}\n`;
      after = rows.at(-1)?.id;
    }
  }
}
