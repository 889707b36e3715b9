import { ACP } from "../../client/methods.ts";
import { logIfFault } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import { type Approval, abridged, approvalOf, MAX_LISTED_BYTES } from "../sessions/approvals.ts";
import type { Question } from "../sessions/questions.ts";
import type { Session } from "../sessions/session.ts";
import type { Database } from "../store/database.ts";
import { LIVE_NODES } from "../store/leases.ts";
import { sql } from "../store/sql.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { ControlConnection } from "./control-connection.ts";

type Row = Omit<Approval, "toolCall" | "options"> & { params: string };

const WAITING = sql`select id, session_id as "sessionId", owner as "user", agent, asked_at as "askedAt", params
  from approvals where node in ${LIVE_NODES}`;

/** Permission requests that any node can list, put to its own clients, and answer. The session's node decides. */
export class SharedApprovals {
  /** Each request's writes so far, which must reach the table in order. */
  private readonly writes = new Map<string, Promise<unknown>>();
  /** Other nodes' requests that this node is putting to its clients. */
  private readonly relayed = new Map<string, AbortController>();

  constructor(
    private readonly db: Database,
    private readonly control: ControlConnection,
  ) {}

  /** `isUnattended`: no client of this node is there to answer, so those of other nodes are asked. */
  publish(record: SessionRecord, { id, askedAt, params }: Question, isUnattended: boolean): void {
    this.inOrder(id, async () => {
      const shown =
        sizeOf(params) <= MAX_LISTED_BYTES ? params : { sessionId: params.sessionId, ...abridged(params) };
      await this.db.write(sql`
        insert into approvals (id, session_id, node, owner, agent, asked_at, params, unattended)
        values (${id}, ${record.id}, ${this.db.node}, ${record.owner}, ${record.agent}, ${askedAt},
          ${JSON.stringify(shown)}, ${Number(isUnattended)})
        on conflict (id) do update set unattended = excluded.unattended`);
      if (isUnattended) this.control.announce({ type: "unattended", sessionId: record.id });
    });
  }

  withdraw(id: string): void {
    if (!this.writes.has(id)) return;
    this.inOrder(id, async () => {
      await this.remove(id);
      this.control.announce({ type: "settled", id });
    });
    this.writes.delete(id);
  }

  async list(owner: string | null): Promise<Approval[]> {
    const rows = await this.db.read<Row>(sql`${WAITING} and owner = coalesce(${owner}, owner)`);
    return rows.map(({ params, ...heading }) => approvalOf(heading, JSON.parse(params)));
  }

  /** Removing the row is what makes an answer the first. */
  async answer(sessionId: string, id: string, optionId: string | null, by: string): Promise<boolean> {
    const isFirst = await this.remove(id);
    if (isFirst) this.control.announce({ type: "answered", sessionId, id, optionId, by });
    return isFirst;
  }

  /** Puts a session's unattended requests to this node's clients. */
  async relayUnattended(session: Session): Promise<void> {
    const rows = await this.db.read<Row>(sql`
      ${WAITING} and session_id = ${session.id} and unattended = 1 and node <> ${this.db.node}`);
    // A request must not overtake the updates that came before it.
    if (rows.length > 0) await session.log.refresh();
    for (const { id, params } of rows) {
      if (!this.relayed.has(id)) this.relay(session, id, JSON.parse(params)).catch(logIfFault);
    }
  }

  settled(id: string): void {
    this.relayed.get(id)?.abort();
  }

  /** Drops the rows that dead nodes and failed writes left, and stops relaying requests that are gone. */
  async tidy(): Promise<void> {
    await this.db.write(sql`
      delete from approvals where node not in ${LIVE_NODES} or (node = ${this.db.node}
        and asked_at < ${Date.now() - 1000} and id <> all (string_to_array(${[...this.writes.keys()].join()}, ',')))`);
    const ids = [...this.relayed.keys()];
    if (ids.length === 0) return;
    const waiting = new Set(
      (await this.db.read<{ id: string }>(sql`select id from approvals`)).map(({ id }) => id),
    );
    for (const id of ids) if (!waiting.has(id)) this.settled(id);
  }

  private async relay(session: Session, id: string, params: Params): Promise<void> {
    const gone = new AbortController();
    this.relayed.set(id, gone);
    try {
      const asked = session.questions.ask(ACP.requestPermission, params, gone.signal, { isRemote: true });
      const { response, isHuman, by } = await asked;
      const { optionId } = fieldsOf(fieldsOf(response).outcome);
      if (isHuman)
        await this.answer(session.id, id, typeof optionId === "string" ? optionId.slice(0, 1024) : null, by);
    } finally {
      this.relayed.delete(id);
    }
  }

  private remove(id: string): Promise<boolean> {
    return this.db.write(sql`delete from approvals where id = ${id}`);
  }

  private inOrder(id: string, write: () => Promise<void>): void {
    this.writes.set(id, (this.writes.get(id) ?? Promise.resolve()).then(write).catch(logIfFault));
  }
}
