import type { Database } from "./database.ts";
import { raw, type Sql, sql } from "./sql.ts";

/** The nodes whose lease runs, by the database's own clock. */
export const LIVE_NODES = sql`(select id from nodes where expires_at > now())`;

/** SQL that is true when no other live node holds this row. With SQLite there is no other node. */
export function isFree({ node }: Database, table: "sessions" | "connections" | "checkouts"): Sql {
  const holder = raw(`${table}.node`);
  return node === null
    ? sql`true`
    : sql`(${holder} is null or ${holder} = ${node} or ${holder} not in ${LIVE_NODES})`;
}

/** SQL that is true when this node holds the row. */
export function isOurs({ node }: Database): Sql {
  return node === null ? sql`true` : sql`coalesce(node = ${node}, false)`;
}

/** SQL that is true when the process that this column names has ended. With SQLite, every other one has. */
export function heldByDeadProcess({ node, process }: Database, column: "node" | "holder"): Sql {
  const isOther = sql`${raw(column)} <> ${process}`;
  return node === null ? isOther : sql`(${isOther} and ${raw(column)} not in ${LIVE_NODES})`;
}
