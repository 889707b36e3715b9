import { setImmediate } from "node:timers/promises";
import type { AuditRecord } from "../../audit.ts";
import { matching, type Sql, sql } from "../sql.ts";
import { ownerContains } from "./accounts.ts";
import { Table } from "./table.ts";

const DELETE_ROWS = 200;
/** SQLite reads on the event loop, so a search goes through this many records at a time. */
const SEARCH_ROWS = 2000;
/** How far back an opening is looked for. */
const RECENT_ROWS = 10_000;
/** `add` starts the details with `{"opening":"<UUID>` or `{"closing":"<UUID>`, so no query has to parse them. */
const PAIR_KEY = sql`substr(details, 3, 7)`;
const PAIR_ID = sql`substr(details, 13, 36)`;
const COLUMNS = sql`id, at, owner as "user", agent, session_id as "sessionId", event, decision, details`;

export interface AuditQuery {
  user?: string;
  userContains?: string;
  agent?: string;
  sessionId?: string;
  event?: string;
  decision?: string;
  since?: number;
  until?: number;
  /** The `nextCursor` of the page before. */
  cursor?: number;
  limit: number;
}

export interface AuditPage {
  records: (AuditRecord & { id: number })[];
  nextCursor?: number;
}

type Row = Pick<AuditRecord, "at" | "user" | "event" | "decision"> & {
  id: number;
  agent: string | null;
  sessionId: string | null;
  details: string;
};

export class AuditTable extends Table {
  async add(record: AuditRecord): Promise<void> {
    const {
      at,
      user,
      agent = null,
      sessionId = null,
      event,
      decision,
      opening,
      closing,
      ...details
    } = record;
    // A node that wakes after its lease ends what the session's next writer has ended already.
    const isDue = closing
      ? sql`coalesce((select ${PAIR_KEY} from audit where session_id = ${sessionId} and ${PAIR_ID} = ${closing}
          order by id desc limit 1), '') <> 'closing'`
      : sql`true`;
    await this.db.write(sql`
      insert into audit (at, owner, agent, session_id, event, decision, details)
      select cast(${at} as bigint), ${user}, ${agent}, ${sessionId}, ${event}, ${decision},
        ${JSON.stringify({ opening, closing, ...details })}
      where ${isDue}`);
  }

  /** The session's openings that have no closing, oldest first. */
  async leftOpen(sessionId: string): Promise<AuditRecord[]> {
    const ids = sql`select id from (${unclosedAmong(sql`session_id = ${sessionId}`)}) as unclosed`;
    const rows = await this.db.read<Row>(sql`select ${COLUMNS} from audit where id in (${ids}) order by id`);
    return rows.map(recordOf);
  }

  /** Ids rise with time, so it reads only the oldest records, a batch at a time, and needs no index. */
  async deleteBefore(time: number): Promise<void> {
    const batch = sql`delete from audit where id in
      (select id from (select id, at from audit order by id limit ${DELETE_ROWS}) as oldest where at < ${time})`;
    while (await this.db.erase(batch));
  }

  /** A session's title is mostly its owner's first words, so it goes when they are erased. */
  async forgetTitles(owner: string): Promise<void> {
    for (let cursor: number | undefined; ; ) {
      const rows = await this.search({ user: owner, event: "session", cursor }, DELETE_ROWS);
      if (rows.length === 0) return;
      for (const { id, details } of rows) {
        const parsed: Pick<AuditRecord, "subject"> = JSON.parse(details);
        const rest = JSON.stringify({ ...parsed, subject: { ...parsed.subject, title: undefined } });
        await this.db.erase(sql`update audit set details = ${rest} where id = ${id}`);
        cursor = id;
      }
    }
  }

  /** Newest first. */
  async list(query: AuditQuery): Promise<AuditPage> {
    const rows = await this.search(query, query.limit + 1);
    const page = rows.slice(0, query.limit);
    return {
      records: page.map((row) => ({ ...recordOf(row), id: row.id })),
      nextCursor: rows.length > page.length ? page.at(-1)?.id : undefined,
    };
  }

  private async search(query: Omit<AuditQuery, "limit">, count: number): Promise<Row[]> {
    const { db } = this;
    const filters = sql`${ownerContains(db.dialect, query.userContains)} and ${matching({
      "owner =": query.user,
      "agent =": query.agent,
      "session_id =": query.sessionId,
      "event =": query.event,
      "decision =": query.decision,
      "at >=": query.since,
      "at <": query.until,
    })}`;
    const among = (records: Sql, limit: number) =>
      db.read<Row>(sql`
        select ${COLUMNS} from (${records}) as records where ${filters} order by id desc limit ${limit}`);
    if (db.dialect === "postgres")
      return among(sql`select * from audit where ${matching({ "id <": query.cursor })}`, count);

    // A slice follows one index, so it takes the same time however few records pass the other filters.
    const indexed =
      query.sessionId === undefined ? { "owner =": query.user } : { "session_id =": query.sessionId };
    const rows: Row[] = [];
    for (let before = query.cursor; ; await setImmediate()) {
      const rest = sql`from audit where ${matching({ ...indexed, "id <": before })} order by id desc`;
      const [last] = await db.read<{ id: number }>(sql`select id ${rest} limit 1 offset ${SEARCH_ROWS - 1}`);
      rows.push(...(await among(sql`select * ${rest} limit ${SEARCH_ROWS}`, count - rows.length)));
      if (!last || rows.length === count) return rows;
      before = last.id;
    }
  }
}

/** Selects the `id` and `session_id` of each opening with no closing, among the newest records that pass the condition. */
export function unclosedAmong(condition: Sql): Sql {
  return sql`
    select max(id) as id, session_id from (
      select id, session_id, ${PAIR_KEY} as side, ${PAIR_ID} as pair from audit
      where ${condition} order by id desc limit ${RECENT_ROWS}) as recent
    where side in ('opening', 'closing') group by session_id, pair having min(side) = 'opening'`;
}

function recordOf({ id: _id, agent, sessionId, details, ...columns }: Row): AuditRecord {
  return { ...columns, agent: agent ?? undefined, sessionId: sessionId ?? undefined, ...JSON.parse(details) };
}
