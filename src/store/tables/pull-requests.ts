import type { PullRequestState } from "../../../client/checkouts.ts";
import type { PullRequestTotals } from "../../../client/usage.ts";
import { matching, sql } from "../sql.ts";
import { Table } from "./table.ts";

/** One that the gateway has opened. Like usage, it outlives its session. */
export interface PullRequestRow {
  /** The repository's name and URL, as `mirrorName` gives them. */
  remote: string;
  number: number;
  url: string;
  repository: string;
  owner: string;
  agent: string;
  sessionId: string;
  state: PullRequestState;
  openedAt: number;
  /** It is charged with its session's model calls from this time on. */
  chargedSince: number;
  /** As of its latest push, or its end. Null if no call had a price. */
  usd: number | null;
  endedAt: number | null;
}

export interface PullRequestQuery {
  user?: string;
  agent?: string;
  repository?: string;
  /** These go by when it was opened. */
  since?: number;
  until?: number;
}

const ROW = sql`remote, number, url, repository, owner, agent, session_id as "sessionId", state,
  opened_at as "openedAt", charged_since as "chargedSince", usd, ended_at as "endedAt"`;

export class PullRequestTable extends Table {
  async save(row: PullRequestRow): Promise<void> {
    const { remote, number, url, repository, owner, agent, sessionId, state, usd } = row;
    await this.db.write(sql`
      insert into pull_requests (remote, number, url, repository, owner, agent, session_id, state, opened_at, charged_since, usd, ended_at)
      values (${remote}, ${number}, ${url}, ${repository}, ${owner}, ${agent}, ${sessionId}, ${state}, ${row.openedAt},
        ${row.chargedSince}, ${usd}, ${row.endedAt})
      on conflict (remote, number) do update set state = excluded.state, usd = excluded.usd, ended_at = excluded.ended_at`);
  }

  get(remote: string, number: number): Promise<PullRequestRow | undefined> {
    return this.firstRow(
      sql`select ${ROW} from pull_requests where remote = ${remote} and number = ${number}`,
    );
  }

  latestOf(sessionId: string): Promise<PullRequestRow | undefined> {
    return this.firstRow(
      sql`select ${ROW} from pull_requests where session_id = ${sessionId} order by opened_at desc limit 1`,
    );
  }

  open(remote: string): Promise<PullRequestRow[]> {
    return this.db.read(
      sql`select ${ROW} from pull_requests where remote = ${remote} and state = 'open' order by number`,
    );
  }

  /** For each agent, how many it has opened, and what came of them. */
  totals(query: PullRequestQuery): Promise<PullRequestTotals[]> {
    return this.db.read(sql`
      select agent, count(*) as opened, count(case when state = 'merged' then 1 end) as merged, sum(usd) as usd,
        avg(case when state = 'merged' then usd end) as "usdPerMerged"
      from pull_requests where ${filtersOf(query)} group by agent order by agent`);
  }

  /** The newest first. */
  list(query: PullRequestQuery, limit: number): Promise<PullRequestRow[]> {
    return this.db.read(
      sql`select ${ROW} from pull_requests where ${filtersOf(query)} order by opened_at desc limit ${limit}`,
    );
  }
}

function filtersOf({ user, agent, repository, since, until }: PullRequestQuery) {
  return matching({
    "owner =": user,
    "agent =": agent,
    "repository =": repository,
    "opened_at >=": since,
    "opened_at <": until,
  });
}
