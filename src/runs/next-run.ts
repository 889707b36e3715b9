import type { RunRow } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { mayUse } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import type { Pool } from "../workers/pool.ts";
import type { Pools } from "../workers/pools.ts";
import type { Place } from "../workers/run-places.ts";
import { agentsOfLine } from "./request.ts";
import { isComplete, summariesOf } from "./results.ts";

/** What one of a run's tasks needs. */
export interface Want {
  pool: Pool;
  place: Place;
}

/** How this node stands with a user. */
export interface Standing {
  /** Their runs that are at work here. */
  running: number;
  /** Lower for whoever has waited longer since their last run left the queue. */
  servedAt: number;
}

interface Situation {
  readonly users: Users;
  readonly pools: Pools;
  readonly shares: Shares;
  standingOf(user: string): Standing;
  isAwaited(id: string): boolean;
}

/** Of the first runs of all lines, the one that leaves the queue now, if any has room. Users take turns. */
export function nextRun(
  heads: RunRow[],
  situation: Situation,
): { row: RunRow; wants: (Want | undefined)[] } | undefined {
  const candidates = heads
    .map((row) => ({ row, ...situation.standingOf(row.owner) }))
    .sort((a, b) => a.running - b.running || a.servedAt - b.servedAt || a.row.place - b.row.place);
  const promised: Want[] = [];
  for (const { row, running } of candidates) {
    const wants = wantsOf(row, situation);
    const needed = agentsOfLine(row.line).length === 0 ? [] : wants.filter((want) => want !== undefined);
    // It holds its request, and so does each of its prompts.
    const bytes = row.requestSize * (1 + wants.length);
    if (running > 0 && !situation.shares.of(row.owner).incoming.hasRoom(bytes)) continue;
    if (!situation.isAwaited(row.id) && needed.some(isFailing)) continue;
    if (needed.every(({ pool }) => pool.runPlaces.hasRoom(placesIn(pool, needed), placesIn(pool, promised))))
      return { row, wants };
    // Otherwise runs that need one place would take each as it comes free.
    if (needed.length > 1) promised.push(...needed);
  }
  return undefined;
}

/** By position. A task whose user or agent has gone wants nothing, and fails as it starts. */
function wantsOf(row: RunRow, { users, pools }: Situation): (Want | undefined)[] {
  const user = users.peek(row.owner);
  return summariesOf(row).map((summary) => {
    const pool = pools.all().find(({ agent }) => agent.name === summary.agent);
    if (!user || !pool || !mayUse(user, summary.agent) || isComplete(summary)) return undefined;
    return { pool, place: { user: user.name, hasCheckout: row.repository !== null } };
  });
}

/** An open circuit would fail the whole queue in a moment. So the runs wait, and one is the trial when it half opens. */
function isFailing({ pool, place: { user } }: Want): boolean {
  const { state } = pool.breakers.of(user);
  return state === "open" || (state === "half-open" && pool.runPlaces.has(user));
}

function placesIn(pool: Pool, wants: Want[]): Place[] {
  return wants.filter((want) => want.pool === pool).map(({ place }) => place);
}
