import { LIVE_NODES } from "../leases.ts";
import { type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

const DELETE_ROWS = 100;

export type CallbackState = "pending" | "delivered" | "failed";

export interface NewRun {
  id: string;
  owner: string;
  idempotencyKey: string | null;
  /** A hash of the request, which tells a retry from another use of its key. */
  fingerprint: string | null;
  callbackUrl: string | null;
  /** JSON: the short form of each agent's result. */
  summaries: string;
}

export interface RunRow extends NewRun {
  state: "running" | "cancelling" | "done";
  createdAt: number;
  endedAt: number | null;
  callbackState: CallbackState | null;
  callbackAttempts: number;
}

const COLUMNS = sql`id, owner, idempotency_key as "idempotencyKey", fingerprint, state, summaries,
  created_at as "createdAt", ended_at as "endedAt", callback_url as "callbackUrl",
  callback_state as "callbackState", callback_attempts as "callbackAttempts"`;

/**
 * A run's row is small, and outlives its sessions so that its key is still known. Each agent's whole result
 * is a row of `run_results`, which goes when that agent's session is deleted.
 */
export class RunTable extends Table {
  /** With SQLite too, so that a run of an earlier process can be told from one of this process. */
  private readonly node = this.db.node ?? crypto.randomUUID();

  /** False when the owner has a run with this key. */
  create({ id, owner, idempotencyKey, fingerprint, callbackUrl, summaries }: NewRun): Promise<boolean> {
    return this.db.write(sql`
      insert into runs (id, owner, idempotency_key, fingerprint, state, node, created_at, summaries,
        callback_url, callback_state, callback_attempts)
      values (${id}, ${owner}, ${idempotencyKey}, ${fingerprint}, 'running', ${this.node}, ${Date.now()}, ${summaries},
        ${callbackUrl}, ${callbackUrl && "pending"}, 0)
      on conflict do nothing`);
  }

  get(id: string): Promise<RunRow | undefined> {
    return this.firstRow(sql`select ${COLUMNS} from runs where id = ${id}`);
  }

  withKey(owner: string, key: string): Promise<RunRow | undefined> {
    return this.firstRow(sql`
      select ${COLUMNS} from runs where owner = ${owner} and idempotency_key = ${key}`);
  }

  /** False when another node has taken the run for abandoned, and ended it. */
  saveSummaries(id: string, summaries: string, { isLast = false } = {}): Promise<boolean> {
    const save = sql`update runs set summaries = ${summaries} where id = ${id} and state <> 'done'`;
    return isLast ? this.db.write(save, ending(sql`id = ${id}`)) : this.db.write(save);
  }

  /** It is not kept if its session has been deleted meanwhile. */
  async addResult(id: string, position: number, sessionId: string | null, result: string): Promise<void> {
    const isKept = sessionId === null ? sql`true` : sql`sessions.key is not null`;
    await this.db.write(sql`
      insert into run_results (run, position, owner, session, at, size, result)
      select runs.id, ${position}, runs.owner, sessions.key, ${Date.now()}, ${Buffer.byteLength(result)}, ${result}
      from runs left join sessions on sessions.id = ${sessionId}
      where runs.id = ${id} and runs.state <> 'done' and ${isKept} on conflict do nothing`);
  }

  result(id: string, position: number): Promise<string | undefined> {
    return this.firstValue(sql`select result from run_results where run = ${id} and position = ${position}`);
  }

  async askToCancel(id: string): Promise<void> {
    await this.db.write(sql`update runs set state = 'cancelling' where id = ${id} and state = 'running'`);
  }

  /** The runs of this process that someone has asked to cancel. */
  cancelling(): Promise<{ id: string }[]> {
    return this.db.read(sql`
      select id from runs where state <> 'done' and state = 'cancelling' and node = ${this.node}`);
  }

  /** Ends the runs whose process has died. It reads first, since a write fails on a full disk. */
  async endAbandoned(): Promise<void> {
    const isDead = this.db.node === null ? sql`true` : sql`node not in ${LIVE_NODES}`;
    const isAbandoned = sql`state <> 'done' and node <> ${this.node} and ${isDead}`;
    if (await this.hasRows(sql`select 1 from runs where ${isAbandoned} limit 1`))
      await this.db.write(ending(isAbandoned));
  }

  /** The callbacks that are due, the longest due first, and no more than so many of one owner. */
  dueCallbacks(now: number, perOwner: number): Promise<RunRow[]> {
    return this.db.read(sql`
      select ${COLUMNS} from runs where id in (
        select id from (
          select id, row_number() over (partition by owner order by callback_at) as place
          from runs where callback_at <= ${now}
        ) as due where place <= ${perOwner})`);
  }

  /** Counts an attempt, and keeps other nodes from it until that time. False if one of them was first. */
  claimCallback({ id, callbackAttempts }: RunRow, until: number): Promise<boolean> {
    return this.db.write(sql`
      update runs set callback_attempts = callback_attempts + 1, callback_at = ${until}
      where id = ${id} and callback_attempts = ${callbackAttempts} and callback_state = 'pending'`);
  }

  async settleCallback(id: string, state: CallbackState, nextAt: number | null): Promise<void> {
    await this.db.write(sql`
      update runs set callback_state = ${state}, callback_at = ${nextAt}
      where id = ${id} and callback_state = 'pending'`);
  }

  async deleteEndedBefore(time: number): Promise<void> {
    await this.deleteAll(sql`where ended_at < ${time} limit ${DELETE_ROWS}`);
  }

  /** Running ones too. Gives how many there were. */
  deleteOwnedBy(owner: string): Promise<number> {
    return this.deleteAll(sql`where owner = ${owner} limit ${DELETE_ROWS}`);
  }

  /** Keeps the owner's latest runs, and of those the latest whole results. */
  async trim(owner: string, most: { runs: number; bytes: number }): Promise<void> {
    await this.deleteAll(sql`
      where owner = ${owner} and ended_at is not null order by ended_at desc
      limit ${DELETE_ROWS} offset ${most.runs}`);
    const excess = await this.db.read<{ run: string; position: number }>(sql`
      select run, position from (
        select run, position, sum(size) over (order by at desc) as total from run_results where owner = ${owner}
      ) as kept where total > ${most.bytes}`);
    for (const { run, position } of excess)
      await this.db.erase(sql`delete from run_results where run = ${run} and position = ${position}`);
  }

  /** A run at a time, since its results may be large. */
  private async deleteAll(batch: Sql): Promise<number> {
    for (let count = 0; ; ) {
      const rows = await this.db.read<Pick<RunRow, "id" | "state">>(sql`select id, state from runs ${batch}`);
      if (rows.length === 0) return count;
      for (const { id, state } of rows) {
        // First, so that a node which still works on the run can add no result.
        if (state !== "done")
          await this.db.erase(sql`update runs set state = 'done', ended_at = ${Date.now()} where id = ${id}`);
        await this.db.erase(sql`delete from run_results where run = ${id}`);
        await this.db.erase(sql`delete from runs where id = ${id}`);
      }
      count += rows.length;
    }
  }
}

/** Ends these runs, and makes their callbacks due in the same write. */
function ending(condition: Sql): Sql {
  const now = Date.now();
  return sql`update runs set state = 'done', ended_at = ${now},
    callback_at = case when callback_url is not null then cast(${now} as bigint) end where ${condition}`;
}
