import type { Batch } from "./appender.ts";
import { type Sql, sql } from "./sql.ts";
import type { SessionRecord } from "./tables/sessions.ts";

/** What writes one batch on SQLite. The first changes no row if the session has a newer writer. */
export function statementsOf(session: SessionRecord, { entries, lastSeq, turns, changed }: Batch): Sql[] {
  const { key, epoch, title, state, bytes, updatedAt } = session;
  const statements: Sql[] = [];
  if (changed) {
    const details = changed === "details" ? JSON.stringify(session.details) : null;
    statements.push(sql`
      update sessions set title = ${title}, state = ${state}, turns = ${session.turns}, bytes = ${bytes},
        updated_at = ${updatedAt}, details = coalesce(${details}, details)
      where key = ${key} and epoch = ${epoch}`);
  }
  if (entries.length > 0) {
    const text = entries.join("\n");
    statements.push(sql`
      insert into log (session, last_seq, size, entries)
      select key, ${lastSeq}, ${text.length}, ${text} from sessions where key = ${key} and epoch = ${epoch}`);
  }
  for (const turn of turns) {
    statements.push(sql`
      insert into turns (session, turn, first_seq, last_seq, origin)
      values (${key}, ${turn.turn}, ${turn.firstSeq}, ${turn.lastSeq}, ${turn.origin})
      on conflict (session, turn) do update set last_seq = excluded.last_seq`);
  }
  return statements;
}
