import type { Database } from "./database.ts";
import { raw, sql } from "./sql.ts";

const BATCH_ROWS = 200;
const BATCH_BYTES = 2 ** 20;

/** What orders a session's rows in each table, and a row's size without reading it. */
const TABLES = {
  log: { order: sql`last_seq`, size: sql`size` },
  traces: { order: sql`id`, size: sql`octet_length(line)` },
  turns: { order: sql`turn`, size: sql`octet_length(origin)` },
  prompts: { order: sql`queue_order`, size: sql`size` },
  run_results: { order: sql`at`, size: sql`size` },
};

/**
 * Deletes a session's rows, in batches small enough for a full disk and for a turn of the event loop.
 * The newest go first: they lie nearest to the end of the file, so it shrinks with the least moving.
 */
export async function eraseRows(
  db: Database,
  table: keyof typeof TABLES,
  session: number,
  upTo = Number.MAX_SAFE_INTEGER,
): Promise<void> {
  const { order, size } = TABLES[table];
  const isDue = sql`session = ${session} and ${order} <= ${upTo}`;
  for (;;) {
    const rows = await db.read<{ place: number; size: number }>(sql`
      select ${order} as place, ${size} as size from ${raw(table)} where ${isDue}
      order by ${order} desc limit ${BATCH_ROWS}`);
    let bytes = 0;
    const isLast = (row: { size: number }) => {
      bytes += row.size;
      return bytes >= BATCH_BYTES;
    };
    const last = rows.find(isLast) ?? rows.at(-1);
    if (!last) return;
    await db.erase(sql`delete from ${raw(table)} where ${isDue} and ${order} >= ${last.place}`);
  }
}
