import type { Database } from "./database.ts";

const PAGE_LINES = 200;
export const MAX_TRACE_LINES = 10_000;

/** Each traced session's raw exchange with its agent, as JSON Lines. */
export class TraceTable {
  constructor(private readonly db: Database) {}

  async add(key: number, line: string): Promise<void> {
    await this.db.write([
      "insert into traces (session, line) select key, ?2 from sessions where key = ?1",
      key,
      line,
    ]);
  }

  /** Drops all but the newest lines. */
  async trim(key: number): Promise<void> {
    await this.db.write([
      `delete from traces where session = ?1
       and id <= (select id from traces where session = ?1 order by id desc limit 1 offset ?2)`,
      ...[key, MAX_TRACE_LINES],
    ]);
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
