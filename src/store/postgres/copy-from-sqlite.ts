import { existsSync } from "node:fs";
import { join } from "node:path";
import type { PoolClient } from "pg";
import { bulk, join as list } from "sql-template-tag";
import { raw, sql, type Value } from "../sql.ts";
import { DATABASE_FILE, SqliteDatabase } from "../sqlite/database.ts";
import { PostgresDatabase } from "./database.ts";

/** Each table, the columns that order its rows, and how many rows move at a time. A log row can be 32 MB. */
const TABLES: [name: string, key: string[], page: number][] = [
  ["sessions", ["key"], 500],
  ["log", ["session", "last_seq"], 25],
  ["turns", ["session", "turn"], 1000],
  ["connections", ["owner", "name"], 100],
  ["audit", ["id"], 1000],
  ["traces", ["id"], 200],
  ["tokens", ["id"], 500],
  ["accounts", ["owner"], 1000],
  ["greetings", ["key"], 100],
  ["runs", ["id"], 200],
  ["run_results", ["run", "position"], 25],
  ["run_requests", ["run"], 10],
  ["prompts", ["session", "id"], 10],
  ["schedules", ["name"], 1000],
  ["notifications", ["id"], 200],
  ["usage", ["id"], 1000],
  ["spending", ["owner", "day"], 1000],
  ["open_calls", ["id"], 1000],
  ["checkouts", ["session_id"], 1000],
  ["checkpoints", ["session_id", "name"], 1000],
  ["session_repositories", ["session_id"], 1000],
  ["viewers", ["session", "owner"], 1000],
  ["pull_requests", ["remote", "number"], 1000],
  ["polls", ["remote"], 1000],
  ["rounds", ["id"], 200],
  ["forge_events", ["remote", "kind", "number", "key"], 1000],
];
const SERIALS = { sessions: "key", audit: "id", traces: "id" };

/** Copies a data folder's database into an empty PostgreSQL, whole or not at all. Gives each table's rows. */
export async function copyToPostgres(dataDir: string, url: string): Promise<Record<string, number>> {
  if (!existsSync(join(dataDir, DATABASE_FILE))) {
    throw new Error(`There is no ${DATABASE_FILE} in ${dataDir}. Set dataDir to the folder to copy.`);
  }
  // First, since opening the source migrates it, which a wrong URL should not do.
  const target = await PostgresDatabase.open(url);
  try {
    const source = new SqliteDatabase(dataDir);
    return await source.appender
      .compactAll()
      .then(() => target.transaction((client) => copyAll(source, client)))
      .finally(() => source.close());
  } finally {
    await target.close();
  }
}

async function copyAll(source: SqliteDatabase, target: PoolClient): Promise<Record<string, number>> {
  await target.query(
    `set local idle_in_transaction_session_timeout = 0; lock ${TABLES.map(([name]) => name).join()}`,
  );
  const used = await target.query(
    "select 1 from sessions union all select 1 from audit union all select 1 from usage limit 1",
  );
  if (used.rowCount) throw new Error("That PostgreSQL database is in use already. Copy into an empty one.");
  await target.query("truncate connections, greetings");
  const counts: Record<string, number> = {};
  for (const [table, key, page] of TABLES) {
    counts[table] = 0;
    for await (const rows of pagesOf(source, table, key, page)) {
      const columns = raw(Object.keys(rows[0] ?? {}).join());
      await target.query(sql`insert into ${raw(table)} (${columns}) values ${bulk(rows.map(Object.values))}`);
      counts[table] += rows.length;
    }
  }
  for (const [table, column] of Object.entries(SERIALS)) {
    // The next number, and not the highest in use: a stored connection may still name a deleted session.
    const [last] = await source.read<{ seq: number }>(
      sql`select seq from sqlite_sequence where name = ${table}`,
    );
    await target.query(`alter table ${table} alter ${column} restart with ${Number(last?.seq ?? 0) + 1}`);
  }
  return counts;
}

async function* pagesOf(
  source: SqliteDatabase,
  table: string,
  key: string[],
  size: number,
): AsyncGenerator<Record<string, Value>[]> {
  const order = raw(key.join());
  for (let after = sql`true`; ; ) {
    const rows = await source.read<Record<string, Value>>(sql`
      select * from ${raw(table)} where ${after} order by ${order} limit ${size}`);
    if (rows.length === 0) return;
    yield rows;
    after = sql`(${order}) > (${list(key.map((column) => rows.at(-1)?.[column]))})`;
  }
}
