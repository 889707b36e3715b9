import type { Database } from "./database.ts";

/** The nodes whose lease runs, by the database's own clock. */
export const LIVE_NODES = "(select id from nodes where expires_at > now())";

/** SQL that is true when no other live node holds this row. With SQLite there is no other node. */
export function isFree({ node }: Database, table: "sessions" | "connections"): string {
  if (node === null) return "true";
  return `(${table}.node is null or ${table}.node = '${node}' or ${table}.node not in ${LIVE_NODES})`;
}

/** SQL that is true when this node holds the row. */
export function isOurs({ node }: Database): string {
  return node === null ? "true" : `coalesce(node = '${node}', false)`;
}
