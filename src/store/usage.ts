import { DAY } from "../../client/durations.ts";
import { addUsage, roundUsd, type Usage } from "../../client/usage.ts";
import type { Database } from "./database.ts";
import { matching, raw, sql } from "./sql.ts";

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

export const GROUPS = ["user", "agent", "model", "session", "day"] as const;
export type Group = (typeof GROUPS)[number];
export type UsageRow = Partial<Record<Exclude<Group, "session">, string>> & {
  session?: string | null;
} & Usage;

export interface UsageQuery {
  groupBy: Group[];
  user?: string;
  agent?: string;
  sessionId?: string;
  since?: number;
  until?: number;
}

export interface Spending {
  tokens: number;
  usd: number;
}

/** Runs one part of a report, when the one who asked may have it. */
type Pace = (read: () => Promise<UsageRow[]>) => Promise<UsageRow[]>;

const COLUMNS = { user: "owner", agent: "agent", model: "model", session: "session_id" };

const SUMS = sql`count(*) as requests,
  cast(sum(input_tokens) as bigint) as "inputTokens",
  cast(sum(output_tokens) as bigint) as "outputTokens",
  cast(sum(cached_tokens) as bigint) as "cachedTokens",
  sum(usd) as usd,
  count(*) - count(usd) as "unpricedRequests"`;

/**
 * `usage` has a row for each call, and `spending` each user's total for each day, so that checking a budget
 * reads at most 31 rows. Neither loses anything when a session is deleted.
 */
export class UsageTable {
  constructor(private readonly db: Database) {}

  /** Adding a record again changes nothing, so a write that may have failed can be repeated. */
  async add(record: UsageRecord): Promise<void> {
    const { id, at, user, agent, sessionId = null, model, inputTokens, outputTokens, usd } = record;
    await this.db.write(
      sql`insert into usage (id, at, owner, agent, session_id, model, input_tokens, output_tokens,
            cached_tokens, cache_write_tokens, reasoning_tokens, usd)
          values (${id}, ${at}, ${user}, ${agent}, ${sessionId}, ${model}, ${inputTokens}, ${outputTokens},
            ${record.cachedTokens}, ${record.cacheWriteTokens}, ${record.reasoningTokens}, ${usd})
          on conflict do nothing`,
      sql`insert into spending (owner, day, tokens, usd)
          values (${user}, ${startOfDay(at)}, ${inputTokens + outputTokens}, ${usd ?? 0}) on conflict (owner, day)
          do update set tokens = spending.tokens + excluded.tokens, usd = spending.usd + excluded.usd`,
    );
  }

  /** `since` is the start of a day. */
  async spending(user: string, since: number): Promise<Spending> {
    const [row] = await this.db.read<Partial<Spending>>(sql`
      select cast(sum(tokens) as bigint) as tokens, sum(usd) as usd from spending
      where owner = ${user} and day >= ${since}`);
    return { tokens: row?.tokens ?? 0, usd: roundUsd(row?.usd ?? 0) };
  }

  async spenders(since: number): Promise<string[]> {
    const query = sql`select distinct owner from spending where day >= ${since}`;
    return (await this.db.read<{ owner: string }>(query)).map(({ owner }) => owner);
  }

  /** Adds up one day at a time, since SQLite holds up the whole gateway for as long as a query takes. */
  async report(query: UsageQuery, pace: Pace = (read) => read()): Promise<UsageRow[]> {
    const { groupBy, since = 0, until = Number.MAX_SAFE_INTEGER } = query;
    const days = await this.db.read<{ day: number }>(sql`
      select distinct day from spending where day >= ${startOfDay(since)} and day < ${until}`);
    const totals = new Map<string, UsageRow>();
    for (const { day } of days) {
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

  private sums(
    { groupBy, user, agent, sessionId }: UsageQuery,
    since: number,
    until: number,
  ): Promise<UsageRow[]> {
    const groups = Object.entries(COLUMNS).filter(([group]) => groupBy.includes(group as Group));
    const columns = groups.map(([group, column]) => `${column} as "${group}", `).join("");
    const grouping = columns ? `group by ${groups.map(([, column]) => column)}` : "having count(*) > 0";
    return this.db.read(sql`
      select ${raw(columns)} ${SUMS} from usage where at >= ${since} and at < ${until}
        and ${matching({ "owner =": user, "agent =": agent, "session_id =": sessionId })} ${raw(grouping)}`);
  }
}

export function startOfDay(time: number): number {
  return Math.floor(time / DAY) * DAY;
}
