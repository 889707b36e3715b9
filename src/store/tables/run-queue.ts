import { heldByDeadProcess } from "../leases.ts";
import { nextQueueOrder } from "../queue-order.ts";
import { type Sql, sql } from "../sql.ts";
import { forgetRequests, type NewRun, outcomesText, RUN, type RunRow } from "./runs.ts";
import { NOBODY } from "./sessions.ts";
import { Table } from "./table.ts";

/** The `node` of a queued run that any node may take. */
const ANY_NODE = sql`''`;

export interface QueuedRun extends NewRun {
  /** JSON. */
  request: string;
  /** Only this node may take it, since its caller waits here. */
  isPinned: boolean;
}

/** What a run has come to: the short form of each agent's result as JSON, and the whole results that are new. */
export interface SavedProgress {
  summaries: string;
  results: { position: number; sessionId: string | null; result: string }[];
}

type Held = Pick<RunRow, "id" | "epoch">;

/**
 * A run's way from `queued` through `running` to `done`. Its `epoch` rises whenever it leaves the queue or goes back,
 * and each change names the epoch that it read. So of two nodes that act on one run, one gets false.
 */
export class RunQueueTable extends Table {
  /** False when the owner has a run with this key. */
  add(run: QueuedRun): Promise<boolean> {
    return this.db.write(...this.insertions(run));
  }

  /** For a write that adds runs along with something else. */
  insertions(run: QueuedRun): Sql[] {
    const { id, owner, idempotencyKey, fingerprint, summaries, callbackUrl, request } = run;
    const node = run.isPinned ? sql`${this.db.process}` : ANY_NODE;
    return [
      sql`insert into runs (id, owner, idempotency_key, fingerprint, state, node, created_at, summaries, callback_url,
            callback_state, callback_attempts, line, queue_order, is_detached, request_size, repository, schedule, title)
          values (${id}, ${owner}, ${idempotencyKey}, ${fingerprint}, 'queued', ${node}, ${run.createdAt}, ${summaries},
            ${callbackUrl}, ${callbackUrl && "pending"}, 0, ${run.line}, ${nextQueueOrder()}, ${run.isDetached},
            ${run.requestSize}, ${run.repository}, ${run.schedule}, ${run.title})
          on conflict do nothing`,
      sql`insert into run_requests (run, request) values (${id}, ${request})`,
    ];
  }

  request(id: string): Promise<string | undefined> {
    return this.firstValue(sql`select request from run_requests where run = ${id}`);
  }

  /** The first run of each line that this node may take from. It steps through the index, so long lines cost no more. */
  heads(): Promise<RunRow[]> {
    const waiting = sql`from runs where state = 'queued' and runs.node = lines.node`;
    const firsts = sql`select (select id ${waiting} and runs.line = lines.line order by queue_order limit 1) from lines`;
    // PostgreSQL cannot tell how few they are, and would read the whole table to match them.
    const isFirst =
      this.db.dialect === "postgres" ? sql`id = any (array(${firsts}))` : sql`id in (${firsts})`;
    return this.db.read(sql`
      with recursive lines (node, line) as (
        select node, cast('' as text) from (select ${ANY_NODE} as node union all select cast(${this.db.process} as text)) as nodes
        union all
        select node, (select line ${waiting} and runs.line > lines.line order by line limit 1)
        from lines where line is not null)
      select ${RUN} from runs where ${isFirst}`);
  }

  async moveToLine(row: Held, line: string): Promise<void> {
    await this.db.write(sql`update runs set line = ${line} where ${isHeld(row)}`);
  }

  /** The lines that the runs at work have come from, on any node. */
  linesAtWork(): Promise<string[]> {
    return this.values(
      sql`select line from runs where state <> 'done' and node > ${ANY_NODE} and state <> 'queued'`,
    );
  }

  /** How many runs each line has, and since when its first has waited. */
  lines(): Promise<{ line: string; runs: number; since: number }[]> {
    return this.db.read(sql`
      select line, count(*) as runs, cast(min(queue_order) / 1000 as bigint) as since from runs where state = 'queued' group by line`);
  }

  async waitingOf(owner: string): Promise<{ runs: number; bytes: number }> {
    const totals = await this.firstRow<{ runs: number; bytes: number }>(sql`
      select count(*) as runs, cast(coalesce(sum(request_size), 0) as bigint) as bytes
      from runs where state = 'queued' and owner = ${owner}`);
    return totals ?? { runs: 0, bytes: 0 };
  }

  /** Gives the row as it then is. Undefined if another node was first, or the run has been cancelled. */
  async take(row: RunRow): Promise<RunRow | undefined> {
    const [startedAt, node] = [row.startedAt ?? Date.now(), this.db.process];
    const isTaken = await this.db.write(sql`
      update runs set state = 'running', node = ${node}, epoch = epoch + 1, started_at = ${startedAt}, line = ${row.line}
      where ${isHeld(row)} and state = 'queued'`);
    return isTaken ? { ...row, state: "running", node, epoch: row.epoch + 1, startedAt } : undefined;
  }

  save(row: Held, progress: SavedProgress): Promise<boolean> {
    return this.db.write(
      sql`update runs set summaries = ${progress.summaries} where ${isHeld(row)}`,
      ...resultRows(row, progress),
    );
  }

  /** It keeps its place, so it is the next of its line. Also false if someone has asked to cancel it. */
  putBack(row: Held, progress: SavedProgress, interruptions: number): Promise<boolean> {
    return this.db.write(
      sql`update runs set state = 'queued', node = ${ANY_NODE}, epoch = epoch + 1, interruptions = ${interruptions},
            summaries = ${progress.summaries}
          where ${isHeld(row)} and state <> 'cancelling'`,
      ...resultRows(row, progress),
    );
  }

  /** Its callback becomes due in the same write, which also has the statements of `along`. */
  end(
    row: Held,
    progress: SavedProgress,
    ending: { at: number; outcomes: unknown[]; along: Sql[] },
  ): Promise<boolean> {
    const { at, outcomes, along } = ending;
    const kept = sql`select count(*) from run_results left join sessions on key = session
      where run = ${row.id} and (session is null or sessions.owner <> ${NOBODY})`;
    return this.db.write(
      sql`update runs set state = 'done', ended_at = ${at}, summaries = ${progress.summaries}, outcomes = ${outcomesText(outcomes)},
            callback_at = case when callback_url is not null then cast(${at} as bigint) end
          where ${isHeld(row)}`,
      ...resultRows(row, progress),
      // A prompt must not outlive its session. With this lock, a delete is either seen here or finds the run ended.
      sql`update sessions set epoch = epoch where key in (select session from run_results where run = ${row.id})`,
      ...forgetRequests(sql`id = ${row.id} and (${kept}) < ${outcomes.length}`),
      ...along,
    );
  }

  /** Lets any node take it. */
  async unpin(id: string): Promise<void> {
    await this.db.write(sql`update runs set node = ${ANY_NODE} where id = ${id} and state = 'queued'`);
  }

  /** False unless it is running. */
  askToCancel(id: string): Promise<boolean> {
    return this.db.write(sql`update runs set state = 'cancelling' where id = ${id} and state = 'running'`);
  }

  /** The runs that this process has taken, or that are pinned to it. */
  ours(): Promise<(Held & Pick<RunRow, "state">)[]> {
    return this.db.read(
      sql`select id, epoch, state from runs where state <> 'done' and node = ${this.db.process}`,
    );
  }

  /** The same for the processes that have died. */
  abandoned(): Promise<Held[]> {
    return this.db.read(sql`
      select id, epoch from runs where state <> 'done' and node > ${ANY_NODE} and ${heldByDeadProcess(this.db, "node")}`);
  }
}

function isHeld({ id, epoch }: Held): Sql {
  return sql`id = ${id} and epoch = ${epoch} and state <> 'done'`;
}

/** A result is not kept if its session has been deleted meanwhile. */
function resultRows({ id }: Held, { results }: SavedProgress): Sql[] {
  return results.map(
    ({ position, sessionId, result }) => sql`
      insert into run_results (run, position, owner, session, at, size, result)
      select runs.id, ${position}, runs.owner, sessions.key, ${Date.now()}, ${Buffer.byteLength(result)}, ${result}
      from runs left join sessions on sessions.id = ${sessionId}
      where runs.id = ${id} and ${sessionId === null ? sql`true` : sql`sessions.key is not null`}
      on conflict (run, position) do update set at = excluded.at, size = excluded.size, result = excluded.result`,
  );
}
