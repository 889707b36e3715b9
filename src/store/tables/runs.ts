import { join } from "sql-template-tag";
import type { RUN_STATUSES, RunResult } from "../../../client/runs.ts";
import { readCursor } from "../cursor.ts";
import { contains, matching, type Sql, sql } from "../sql.ts";
import { ownerContains } from "./accounts.ts";
import { Table } from "./table.ts";

const BATCH_ROWS = 100;

export const RUN_ID = /^[0-9a-f-]{36}$/;

export type CallbackState = "pending" | "delivered" | "failed";

export interface NewRun {
  id: string;
  owner: string;
  /** Null once its request is no longer kept. */
  title: string | null;
  createdAt: number;
  idempotencyKey: string | null;
  /** A hash of the request, which tells a retry from another use of its key. */
  fingerprint: string | null;
  callbackUrl: string | null;
  repository: string | null;
  schedule: string | null;
  /** Names the runs that it waits behind. */
  line: string | null;
  /** 1 if it goes on without its caller. */
  isDetached: number;
  requestSize: number;
  /** JSON: the short form of each agent's result. */
  summaries: string;
}

export interface RunRow extends NewRun {
  state: "queued" | "running" | "cancelling" | "done";
  /** The process that works on it, or whose caller waits for it. Otherwise empty. */
  node: string;
  epoch: number;
  queueOrder: number;
  /** How often it has been cut short, and gone back to the queue. */
  interruptions: number;
  /** When it first left the queue. */
  startedAt: number | null;
  endedAt: number | null;
  callbackState: CallbackState | null;
  callbackAttempts: number;
}

export interface RunQuery {
  owner?: string;
  repository?: string;
  schedule?: string;
  status?: (typeof RUN_STATUSES)[number];
  /** One of these is that of any of its agents. */
  outcome?: string[];
  titleContains?: string;
  userContains?: string;
  since?: number;
  cursor?: string;
  limit: number;
}

export const RUN = sql`id, owner, title, idempotency_key as "idempotencyKey", fingerprint, state, node, epoch, line,
  queue_order as "queueOrder", interruptions, is_detached as "isDetached", request_size as "requestSize", repository, schedule, summaries,
  created_at as "createdAt", started_at as "startedAt", ended_at as "endedAt", callback_url as "callbackUrl",
  callback_state as "callbackState", callback_attempts as "callbackAttempts"`;

/** In this form both databases read only the index of the runs that have yet to end. */
const STATUSES = {
  queued: sql`id in (select id from runs where state <> 'done' and state = 'queued')`,
  running: sql`id in (select id from runs where state <> 'done' and state <> 'queued')`,
  done: sql`state = 'done'`,
};

/**
 * A run's row is small, and outlives its sessions so that its key is still known. Each agent's whole result
 * is a row of `run_results`, which goes when that agent's session is deleted. Its request and its title are kept for as
 * long as all of those are. `RunQueueTable` writes them.
 */
export class RunTable extends Table {
  get(id: string): Promise<RunRow | undefined> {
    return this.firstRow(sql`select ${RUN} from runs where id = ${id}`);
  }

  withKey(owner: string, key: string): Promise<RunRow | undefined> {
    return this.firstRow(sql`
      select ${RUN} from runs where owner = ${owner} and idempotency_key = ${key}`);
  }

  /** The newest first. */
  async list(query: RunQuery): Promise<{ rows: RunRow[]; nextCursor?: string }> {
    const {
      owner,
      repository,
      schedule,
      status,
      outcome,
      titleContains,
      userContains,
      since,
      cursor,
      limit,
    } = query;
    const { dialect } = this.db;
    const [time, id] = cursor === undefined ? [] : readCursor(cursor, RUN_ID);
    const filters = matching({
      "owner =": owner,
      "repository =": repository,
      "schedule =": schedule,
      "created_at >=": since,
    });
    const outcomes = outcome?.map((each) => sql`outcomes like ${`%${outcomesText([each])}%`}`);
    const isPast = time === undefined ? sql`true` : sql`(created_at, id) < (${time}, ${id ?? ""})`;
    const rows = await this.db.read<RunRow>(sql`
      select ${RUN} from runs where ${filters} and ${isPast}
        and ${status ? STATUSES[status] : sql`true`} and (${outcomes ? join(outcomes, " or ") : sql`true`})
        and ${contains(dialect, "title", titleContains)} and ${ownerContains(dialect, userContains)}
      order by created_at desc, id desc limit ${limit + 1}`);
    const last = rows.length > limit ? rows[limit - 1] : undefined;
    return { rows: rows.slice(0, limit), nextCursor: last && `${last.createdAt}.${last.id}` };
  }

  /** The runs that a schedule started at that time. */
  ofFiring(schedule: string, at: number): Promise<RunRow[]> {
    return this.db.read(sql`
      select ${RUN} from runs where schedule = ${schedule} and created_at = ${at} order by queue_order`);
  }

  /** Some of the ended runs that `list` cannot find by their outcomes. */
  unlabelled(): Promise<RunRow[]> {
    return this.db.read(sql`
      select ${RUN} from runs where state = 'done' and outcomes is null limit ${BATCH_ROWS}`);
  }

  async label({ id, summaries }: RunRow, results: RunResult[]): Promise<void> {
    const outcomes = results.map(({ outcome }) => outcome);
    const repository = results.find(({ checkout }) => checkout)?.checkout?.repository ?? null;
    const labelled = (JSON.parse(summaries) as RunResult[]).map((each, index) => ({
      ...each,
      outcome: outcomes[index],
    }));
    await this.db.write(sql`
      update runs set outcomes = ${outcomesText(outcomes)}, repository = ${repository}, summaries = ${JSON.stringify(labelled)}
      where id = ${id}`);
  }

  result(id: string, position: number): Promise<string | undefined> {
    return this.firstValue(sql`select result from run_results where run = ${id} and position = ${position}`);
  }

  /** The callbacks that are due, the longest due first, and no more than so many of one owner. */
  dueCallbacks(now: number, perOwner: number): Promise<RunRow[]> {
    return this.db.read(sql`
      select ${RUN} from runs where id in (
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
    await this.deleteAll(sql`where ended_at < ${time} limit ${BATCH_ROWS}`);
  }

  async delete(id: string): Promise<void> {
    await this.deleteAll(sql`where id = ${id}`);
  }

  /** Running ones too. Gives how many there were. */
  deleteOwnedBy(owner: string): Promise<number> {
    return this.deleteAll(sql`where owner = ${owner} limit ${BATCH_ROWS}`);
  }

  /** Keeps the owner's latest runs, and of those the latest whole results. */
  async trim(owner: string, most: { runs: number; bytes: number }): Promise<void> {
    await this.deleteAll(sql`
      where owner = ${owner} and ended_at is not null order by ended_at desc
      limit ${BATCH_ROWS} offset ${most.runs}`);
    const excess = await this.db.read<{ run: string; position: number }>(sql`
      select run, position from (
        select run, position, sum(size + case when position = 0 then request_size else 0 end) over (order by at desc) as total
        from run_results join runs on runs.id = run where run_results.owner = ${owner}
      ) as kept where total > ${most.bytes}`);
    for (const { run, position } of excess) {
      for (const statement of forgetRequests(sql`id = ${run}`)) await this.db.erase(statement);
      await this.db.erase(sql`delete from run_results where run = ${run} and position = ${position}`);
    }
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
        await this.db.erase(sql`delete from run_requests where run = ${id}`);
        await this.db.erase(sql`delete from runs where id = ${id}`);
      }
      count += rows.length;
    }
  }
}

/** Statements that remove the requests of those runs that have ended and meet the condition. */
export function forgetRequests(condition: Sql): Sql[] {
  const isDue = sql`state = 'done' and ${condition}`;
  return [
    sql`delete from run_requests where run in (select id from runs where ${isDue})`,
    sql`update runs set title = null where ${isDue}`,
  ];
}

/** Each between spaces, so that `like` finds a whole one. */
export function outcomesText(outcomes: unknown[]): string {
  return ` ${[...new Set(outcomes)].join(" ")} `;
}
