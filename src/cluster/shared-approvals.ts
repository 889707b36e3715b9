import { fieldsOf, type Params } from "../rpc/message.ts";
import { ignore } from "../rpc/waiting.ts";
import { type Approval, approvalOf } from "../sessions/approvals.ts";
import { type Question, REQUEST_PERMISSION } from "../sessions/questions.ts";
import type { Session } from "../sessions/session.ts";
import type { Database } from "../store/database.ts";
import { LIVE_NODES } from "../store/leases.ts";
import type { Line } from "./news.ts";

interface Row {
  id: string;
  sessionId: string;
  owner: string;
  agent: string;
  askedAt: number;
  params: string;
}

const WAITING = `select id, session_id as "sessionId", owner, agent, asked_at as "askedAt", params
  from approvals where node in ${LIVE_NODES}`;

/** Permission requests that any node can list, put to its own clients, and answer. The session's node decides. */
export class SharedApprovals {
  /** Each request's writes so far, which must reach the table in order. */
  private readonly writes = new Map<string, Promise<unknown>>();
  /** Other nodes' requests that this node is putting to its clients. */
  private readonly mirrors = new Map<string, AbortController>();

  constructor(
    private readonly db: Database,
    private readonly line: Line,
  ) {}

  /** `isUnattended`: no client of this node is there to answer, so those of other nodes are asked. */
  publish({ record }: Session, { id, askedAt, params }: Question, isUnattended: boolean): void {
    this.inOrder(id, async () => {
      await this.db.write([
        `insert into approvals (id, session_id, node, owner, agent, asked_at, params, unattended)
         values (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) on conflict (id) do update set unattended = excluded.unattended`,
        ...[
          id,
          record.id,
          this.db.node,
          record.owner,
          record.agent,
          askedAt,
          JSON.stringify(params),
          Number(isUnattended),
        ],
      ]);
      if (isUnattended) this.line.announce({ type: "unattended", sessionId: record.id });
    });
  }

  withdraw(id: string): void {
    if (!this.writes.has(id)) return;
    this.inOrder(id, async () => {
      await this.remove(id);
      this.line.announce({ type: "settled", id });
    });
    this.writes.delete(id);
  }

  async list(owner: string | null): Promise<Approval[]> {
    const rows = await this.db.read<Row>(`${WAITING} and owner = coalesce(?1, owner)`, owner);
    return rows.map((row) =>
      approvalOf({ ...row, id: row.sessionId }, { ...row, params: JSON.parse(row.params) }),
    );
  }

  /** Removing the row is what makes an answer the first. */
  async answer(sessionId: string, id: string, optionId: string | null, by: string): Promise<boolean> {
    const isFirst = await this.remove(id);
    if (isFirst) this.line.announce({ type: "answered", sessionId, id, optionId, by });
    return isFirst;
  }

  /** Puts a session's unattended requests to this node's clients. */
  async mirror(session: Session): Promise<void> {
    const rows = await this.db.read<Row>(
      `${WAITING} and session_id = ?1 and unattended = 1 and node <> ?2`,
      session.id,
      this.db.node,
    );
    // A request must not overtake the updates that came before it.
    if (rows.length > 0) await session.log.refresh();
    for (const { id, params } of rows) {
      if (!this.mirrors.has(id)) this.relay(session, id, JSON.parse(params)).catch(ignore);
    }
  }

  settled(id: string): void {
    this.mirrors.get(id)?.abort();
  }

  /** Drops the rows that dead nodes and failed writes left, and the mirrors of requests that are gone. */
  async tidy(): Promise<void> {
    await this.db.write([
      `delete from approvals where node not in ${LIVE_NODES}
       or (node = ?1 and asked_at < ?2 and id <> all (string_to_array(?3, ',')))`,
      ...[this.db.node, Date.now() - 1000, [...this.writes.keys()].join()],
    ]);
    const mirrored = [...this.mirrors.keys()];
    if (mirrored.length === 0) return;
    const waiting = new Set(
      (await this.db.read<{ id: string }>("select id from approvals")).map(({ id }) => id),
    );
    for (const id of mirrored) if (!waiting.has(id)) this.settled(id);
  }

  private async relay(session: Session, id: string, params: Params): Promise<void> {
    const gone = new AbortController();
    this.mirrors.set(id, gone);
    try {
      const { response, isHuman, by } = await session.questions.ask(REQUEST_PERMISSION, params, gone.signal, {
        isMirror: true,
      });
      const { optionId } = fieldsOf(fieldsOf(response).outcome);
      if (isHuman)
        await this.answer(session.id, id, typeof optionId === "string" ? optionId.slice(0, 1024) : null, by);
    } finally {
      this.mirrors.delete(id);
    }
  }

  private remove(id: string): Promise<boolean> {
    return this.db.write(["delete from approvals where id = ?1", id]);
  }

  private inOrder(id: string, write: () => Promise<void>): void {
    this.writes.set(id, (this.writes.get(id) ?? Promise.resolve()).then(write).catch(ignore));
  }
}
