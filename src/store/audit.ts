import type { AuditRecord } from "../policy/audit.ts";
import type { Database, Value } from "./database.ts";

export interface AuditQuery {
  user?: string;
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

type Row = Pick<AuditRecord, "at" | "user" | "event" | "decision"> & {
  id: number;
  agent: string | null;
  sessionId: string | null;
  details: string;
};

const TESTS: [keyof AuditQuery, string][] = [
  ["user", "owner ="],
  ["agent", "agent ="],
  ["sessionId", "session_id ="],
  ["event", "event ="],
  ["decision", "decision ="],
  ["since", "at >="],
  ["until", "at <"],
  ["cursor", "id <"],
];

export class AuditTable {
  constructor(private readonly db: Database) {}

  async add({ at, user, agent, sessionId, event, decision, ...details }: AuditRecord): Promise<void> {
    await this.db.write([
      `insert into audit (at, owner, agent, session_id, event, decision, details)
       values (?1, ?2, ?3, ?4, ?5, ?6, ?7)`,
      ...[at, user, agent ?? null, sessionId ?? null, event, decision, JSON.stringify(details)],
    ]);
  }

  /** Newest first. */
  async list(query: AuditQuery): Promise<{ records: AuditRecord[]; nextCursor?: number }> {
    const values: Value[] = [query.limit + 1];
    const conditions = TESTS.flatMap(([key, test]) => {
      const value = query[key];
      return value === undefined ? [] : [`${test} ?${values.push(value)}`];
    });
    const rows = await this.db.read<Row>(
      `select id, at, owner as "user", agent, session_id as "sessionId", event, decision, details from audit
       where ${conditions.join(" and ") || "true"} order by id desc limit ?1`,
      ...values,
    );
    const page = rows.slice(0, query.limit);
    return {
      records: page.map(recordOf),
      nextCursor: rows.length > page.length ? page.at(-1)?.id : undefined,
    };
  }
}

function recordOf({ id: _id, agent, sessionId, details, ...columns }: Row): AuditRecord {
  return { ...columns, agent: agent ?? undefined, sessionId: sessionId ?? undefined, ...JSON.parse(details) };
}
