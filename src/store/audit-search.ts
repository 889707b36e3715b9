import { setImmediate } from "node:timers/promises";
import type { Person } from "../../client/users.ts";
import type { AuditRecord } from "../audit.ts";
import type { AuditPage, AuditQuery, AuditTable } from "./tables/audit.ts";

const RECORDS_PER_READ = 500;
const MAX_READS = 40;

export interface AuditSearch extends AuditQuery {
  byContains?: string;
  hostContains?: string;
  commandContains?: string;
}

/**
 * Lists records by what their details hold. That is tested here, since PostgreSQL cannot parse JSON that holds a NUL or
 * half a character, as a command may. After `MAX_READS` it gives what it has found, with a cursor for the rest.
 * `people` are those who can also be found by their display name or address.
 */
export async function searchAudit(
  table: AuditTable,
  search: AuditSearch,
  people: Person[],
): Promise<AuditPage> {
  const { byContains, hostContains, commandContains, limit } = search;
  if (!byContains && !hostContains && !commandContains) return table.list(search);
  const named = people.filter(
    ({ displayName, email }) => holds(displayName, byContains) || holds(email, byContains),
  );
  const names = new Set(named.map(({ name }) => name));
  const isMatch = (record: AuditRecord) =>
    (names.has(record.by) || holds(record.by, byContains)) &&
    holds(record.subject.host, hostContains) &&
    holds(commandOf(record), commandContains);

  const records: AuditPage["records"] = [];
  let { cursor } = search;
  for (let reads = 0; reads < MAX_READS; reads++, await setImmediate()) {
    const page = await table.list({ ...search, cursor, limit: RECORDS_PER_READ });
    records.push(...page.records.filter(isMatch));
    if (records.length > limit)
      return { records: records.slice(0, limit), nextCursor: records[limit - 1]?.id };
    cursor = page.nextCursor;
    if (cursor === undefined) break;
  }
  return { records, nextCursor: cursor };
}

/** Some agents give a command only as the title of their call. */
function commandOf({ subject: { command, kind, title } }: AuditRecord): unknown {
  return command ?? (kind === "execute" ? title : undefined);
}

/** Upper case, since the lower case of a letter can depend on its place in a word. */
function holds(text: unknown, part: string | undefined): boolean {
  return !part || (typeof text === "string" && text.toUpperCase().includes(part.toUpperCase()));
}
