import { heldByDeadProcess } from "../leases.ts";
import { nextQueueOrder } from "../queue-order.ts";
import { type Sql, sql } from "../sql.ts";
import { NOBODY } from "./sessions.ts";
import { Table } from "./table.ts";

export interface NewPrompt {
  /** Its `promptId` as JSON, since PostgreSQL refuses a NUL. */
  id: string;
  /** The request that brought it, as `turns` names one. */
  origin: string;
  /** 1 until the agent has declined to take it into the running turn. */
  steers: number;
  /** 1 if a run or an MCP call sent it. */
  isDriven: number;
  /** JSON: what the session's clients are shown. */
  preview: string;
}

export interface PromptRow extends NewPrompt {
  session: number;
  /** The process that starts its turn, and answers its request. */
  node: string;
  /** The turn that it has been given to. The session's `promptIds` say whether it arrived there. */
  turn: number | null;
}

/** The prompts that wait for a busy session. A row stays until its turn has ended, or it is withdrawn. */
export class PromptTable extends Table {
  /** False if the session has that many already, has one with this id, or is gone. */
  add(
    key: number,
    { id, origin, steers, isDriven, preview }: NewPrompt,
    record: string,
    limit: number,
  ): Promise<boolean> {
    return this.db.write(sql`
      insert into prompts (session, id, queue_order, node, origin, steers, is_driven, preview, size, record)
      select key, ${id}, ${nextQueueOrder()}, ${this.db.process}, ${origin}, ${steers}, ${isDriven},
        ${preview}, ${record.length}, ${record}
      from sessions where key = ${key} and owner <> ${NOBODY}
        and (select count(*) from prompts where session = ${key}) < ${limit}
      on conflict do nothing`);
  }

  /** Oldest first. */
  of(key: number): Promise<PromptRow[]> {
    return this.db.read(sql`
      select session, id, node, origin, steers, is_driven as "isDriven", preview, turn
      from prompts where session = ${key} order by queue_order`);
  }

  record(row: PromptRow): Promise<string | undefined> {
    return this.firstValue(sql`select record from prompts where ${is(row)}`);
  }

  /** False if it has been withdrawn, given to a turn or adopted since the row was read. */
  giveToTurn(row: PromptRow, turn: number): Promise<boolean> {
    return this.db.write(sql`
      update prompts set turn = ${turn} where ${is(row)} and turn is null and node = ${row.node}`);
  }

  /** It has not arrived in that turn, so it waits for one of its own. */
  async putBack(row: PromptRow, turn: number): Promise<void> {
    await this.db.write(sql`update prompts set turn = null, steers = 0 where ${is(row)} and turn = ${turn}`);
  }

  /** False unless it still waited. */
  withdraw(row: Pick<PromptRow, "session" | "id">): Promise<boolean> {
    return this.db.erase(sql`delete from prompts where ${is(row)} and turn is null`);
  }

  async delete(row: PromptRow): Promise<void> {
    await this.db.erase(sql`delete from prompts where ${is(row)}`);
  }

  /** Takes over the prompts of processes that have died. Gives the ids of the sessions in which this one has any. */
  async adopt(): Promise<string[]> {
    const isOrphan = heldByDeadProcess(this.db, "node");
    // It reads first, since a write fails on a full disk.
    if (await this.hasRows(sql`select 1 from prompts where ${isOrphan} limit 1`)) {
      // A run sends its prompt again, and nobody is left to hear the answer to an MCP call.
      await this.db.erase(sql`delete from prompts where ${isOrphan} and is_driven = 1`);
      await this.db.write(
        sql`update prompts set node = ${this.db.process} where ${isOrphan} and is_driven = 0`,
      );
    }
    return this.values(sql`
      select id from sessions where key in (select session from prompts where node = ${this.db.process})`);
  }
}

function is({ session, id }: Pick<PromptRow, "session" | "id">): Sql {
  return sql`session = ${session} and id = ${id}`;
}
