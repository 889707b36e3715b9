import { DAY } from "../../../client/durations.ts";
import { addUsage, roundUsd, type Usage } from "../../../client/usage.ts";
import { heldByDeadProcess } from "../leases.ts";
import { matching, raw, type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

/** One model call or, where the gateway does not see the calls, one turn. */
export interface UsageRecord {
  id: string;
  at: number;
  user: string;
  agent: string;
  sessionId?: string;
  model: string;
  inputTokens: number;
  outputTokens: number;
  cachedTokens: number;
  cacheWriteTokens: number;
  reasoningTokens: number;
  usd: number | null;
}

export const GROUPS = ["user", "agent", "model", "session", "repository", "day"] as const;
export type Group = (typeof GROUPS)[number];
export type UsageRow = Partial<Record<Exclude<Group, "session" | "repository">, string>> & {
  session?: string | null;
  repository?: string | null;
} & Usage;

export interface UsageQuery {
  groupBy: Group[];
  user?: string;
  agent?: string;
  sessionId?: string;
  repository?: string;
  since?: number;
  until?: number;
}

export interface Spending {
  tokens: number;
  usd: number;
}

/** A budget, and the start of its period. */
export type Limit = Partial<Spending> & { since: number };

/** Runs one part of a report, when the one who asked may have it. */
type Pace = (read: () => Promise<UsageRow[]>) => Promise<UsageRow[]>;

const COLUMNS = {
  user: "owner",
  agent: "agent",
  model: "model",
  session: "session_id",
  repository: "repository",
};

const SUMS = sql`count(*) as requests,
  cast(sum(input_tokens) as bigint) as "inputTokens",
  cast(sum(output_tokens) as bigint) as "outputTokens",
  cast(sum(cached_tokens) as bigint) as "cachedTokens",
  sum(usd) as usd,
  count(*) - count(usd) as "unpricedRequests"`;

/**
 * `usage` has a row for each call, and `spending` each user's total for each day, so that checking a budget
 * reads at most 31 rows. Neither loses anything when a session is deleted. `open_calls` has a row for each call
 * that is under way: the most that it may cost, and the record to add if its process dies.
 */
export class UsageTable extends Table {
  /** Notes a call before it is made. False if what is spent and what open calls may spend reach the limit. */
  async open(record: UsageRecord, most: Spending, limit?: Limit): Promise<boolean> {
    const { id, user } = record;
    const insert = (condition: Sql) => sql`
      insert into open_calls (id, owner, holder, tokens, usd, record)
      select ${id}, ${user}, ${this.db.process}, ${most.tokens}, ${most.usd}, ${JSON.stringify(record)} where ${condition}`;
    if (!limit) return this.db.write(insert(sql`true`));
    const hasRoom = (column: keyof Spending) => {
      const sum = raw(`select coalesce(sum(${column}), 0)`);
      const allowed = limit[column];
      return allowed === undefined
        ? sql`true`
        : sql`(${sum} from spending where owner = ${user} and day >= ${limit.since}) +
              (${sum} from open_calls where owner = ${user}) < ${allowed}`;
    };
    // The first statement locks a row of the user's, so that two nodes cannot both take the last room.
    await this.db.write(
      addSpending(user, limit.since, { tokens: 0, usd: 0 }),
      insert(sql`${hasRoom("usd")} and ${hasRoom("tokens")}`),
    );
    return this.hasRows(sql`select 1 from open_calls where id = ${id}`);
  }

  async updateOpen(record: UsageRecord): Promise<void> {
    await this.db.write(
      sql`update open_calls set record = ${JSON.stringify(record)} where id = ${record.id}`,
    );
  }

  /** Ends an open call that cost nothing. */
  async release(id: string): Promise<void> {
    await this.db.write(sql`delete from open_calls where id = ${id}`);
  }

  /** Counts the open calls of processes that have died. */
  async addOrphans(): Promise<void> {
    const orphans = await this.values(
      sql`select record from open_calls where ${heldByDeadProcess(this.db, "holder")}`,
    );
    for (const orphan of orphans) {
      const record: UsageRecord = JSON.parse(orphan);
      if (!(await this.insert(record))) await this.release(record.id);
    }
  }

  /**
   * Ends the open call of this id, if there is one. A record replaces one with the same id, so a write that may have
   * failed can be repeated, and a node that was taken for dead can put its counts in the place of the estimate.
   */
  async add(record: UsageRecord): Promise<void> {
    if (await this.insert(record)) return;
    const { id, user, inputTokens, outputTokens, usd } = record;
    const [old] = await this.db.read<Spending & { at: number }>(sql`
      select at, input_tokens + output_tokens as tokens, coalesce(usd, 0) as usd from usage where id = ${id}`);
    if (!old) return;
    await this.db.write(
      sql`update usage set input_tokens = ${inputTokens}, output_tokens = ${outputTokens}, usd = ${usd},
            cached_tokens = ${record.cachedTokens}, cache_write_tokens = ${record.cacheWriteTokens},
            reasoning_tokens = ${record.reasoningTokens}
          where id = ${id}`,
      addSpending(user, old.at, {
        tokens: inputTokens + outputTokens - old.tokens,
        usd: (usd ?? 0) - old.usd,
      }),
    );
  }

  /** `since` is the start of a day. */
  async spending(user: string, since: number): Promise<Spending> {
    const [row] = await this.db.read<Partial<Spending>>(sql`
      select cast(sum(tokens) as bigint) as tokens, sum(usd) as usd from spending
      where owner = ${user} and day >= ${since}`);
    return { tokens: row?.tokens ?? 0, usd: roundUsd(row?.usd ?? 0) };
  }

  spenders(since: number): Promise<string[]> {
    return this.values(sql`select distinct owner from spending where day >= ${since}`);
  }

  /** Adds up one day at a time, since SQLite holds up the whole gateway for as long as a query takes. */
  async report(query: UsageQuery, pace: Pace = (read) => read()): Promise<UsageRow[]> {
    const { groupBy, since = 0, until = Number.MAX_SAFE_INTEGER } = query;
    const days = await this.values<number>(sql`
      select distinct day from spending where day >= ${startOfDay(since)} and day < ${until}`);
    const totals = new Map<string, UsageRow>();
    for (const day of days) {
      const read = () => this.sums(query, Math.max(day, since), Math.min(day + DAY, until));
      for (const sums of await pace(read)) {
        const row = { ...sums, day: new Date(day).toISOString().slice(0, 10) };
        const groups = Object.fromEntries(groupBy.map((group) => [group, row[group]]));
        const key = JSON.stringify(groups);
        totals.set(key, { ...groups, ...addUsage(totals.get(key), row) });
      }
    }
    return [...totals].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => row);
  }

  /** False if the record is there already. */
  private insert(record: UsageRecord): Promise<boolean> {
    const { id, at, user, agent, sessionId = null, model, inputTokens, outputTokens, usd } = record;
    return this.db.write(
      sql`insert into usage (id, at, owner, agent, session_id, model, input_tokens, output_tokens,
            cached_tokens, cache_write_tokens, reasoning_tokens, usd)
          values (${id}, ${at}, ${user}, ${agent}, ${sessionId}, ${model}, ${inputTokens}, ${outputTokens},
            ${record.cachedTokens}, ${record.cacheWriteTokens}, ${record.reasoningTokens}, ${usd})
          on conflict do nothing`,
      addSpending(user, at, { tokens: inputTokens + outputTokens, usd: usd ?? 0 }),
      sql`delete from open_calls where id = ${id}`,
    );
  }

  private sums(
    { groupBy, user, agent, sessionId, repository }: UsageQuery,
    since: number,
    until: number,
  ): Promise<UsageRow[]> {
    const groups = Object.entries(COLUMNS).filter(([group]) => groupBy.includes(group as Group));
    const columns = groups.map(([group, column]) => `${column} as "${group}", `).join("");
    const grouping = columns ? `group by ${groups.map(([, column]) => column)}` : "having count(*) > 0";
    const needsRepository = repository !== undefined || groupBy.includes("repository");
    const calls = needsRepository ? sql`usage left join session_repositories using (session_id)` : sql`usage`;
    return this.db.read(sql`
      select ${raw(columns)} ${SUMS} from ${calls} where at >= ${since} and at < ${until}
        and ${matching({ "owner =": user, "agent =": agent, "session_id =": sessionId, "repository =": repository })} ${raw(grouping)}`);
  }
}

function addSpending(user: string, at: number, { tokens, usd }: Spending): Sql {
  return sql`insert into spending (owner, day, tokens, usd)
    values (${user}, ${startOfDay(at)}, ${tokens}, ${usd}) on conflict (owner, day)
    do update set tokens = spending.tokens + excluded.tokens, usd = spending.usd + excluded.usd`;
}

export function startOfDay(time: number): number {
  return Math.floor(time / DAY) * DAY;
}
