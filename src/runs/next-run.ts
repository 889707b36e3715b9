import { MINUTE } from "../../client/durations.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { RunRow } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { mayUse } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import type { Pool } from "../workers/pool.ts";
import type { Pools } from "../workers/pools.ts";
import type { Place } from "../workers/run-places.ts";
import { lineOf } from "./line.ts";
import { isComplete, summariesOf } from "./results.ts";

/** While a new config goes from node to node, one that lacks a run's user or agent leaves the run to the others. */
const CONFIG_GRACE = 5 * MINUTE;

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
  /** Their runs have lately failed here for want of storage. */
  isPaused: boolean;
}

export interface Situation {
  readonly users: Users;
  readonly pools: Pools;
  readonly shares: Shares;
  readonly sessions: Pick<Sessions, "peek">;
  readonly hasPeers: boolean;
  /** Those that a run at work has come from. */
  readonly linesAtWork: ReadonlySet<string | null>;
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
  for (const { row, ...standing } of candidates) {
    const wants = wantsOf(row, situation);
    const given = wants.filter((want) => want !== undefined);
    if (isHeldBack(row, given, standing, situation)) continue;
    // In a session that is at work, its prompt waits with no worker of its own.
    const session = situation.sessions.peek(lineOf(row).followUp?.sessionId ?? "");
    const needed = session?.isFreeFor(undefined) === false ? [] : given;
    if (needed.every(({ pool }) => pool.runPlaces.hasRoom(placesIn(pool, needed), placesIn(pool, promised))))
      return { row, wants };
    // Otherwise runs that need one place would take each as it comes free.
    if (needed.length > 1 && needed.every(({ pool }) => pool.runPlaces.willHaveRoom(placesIn(pool, needed))))
      promised.push(...needed);
  }
  return undefined;
}

/** Whether it waits for something other than room in a pool. */
function isHeldBack(
  row: RunRow,
  wants: Want[],
  { running, isPaused }: Standing,
  situation: Situation,
): boolean {
  const { agents, followUp } = lineOf(row);
  if (followUp?.whenBusy === "queue" && situation.linesAtWork.has(row.line)) return true;
  // It holds its request, and so does each of its prompts.
  const bytes = row.requestSize * (1 + wants.length);
  if (running > 0 && !situation.shares.of(row.owner).incoming.hasRoom(bytes)) return true;
  // A caller who waits is better served with an error.
  if (situation.isAwaited(row.id)) return false;
  const isUnknown = !situation.users.peek(row.owner) || agents.some((name) => !poolOf(situation.pools, name));
  if (isUnknown && situation.hasPeers && Date.now() - row.createdAt < CONFIG_GRACE) return true;
  return isPaused || wants.some(isFailing);
}

/** By position. A task whose user or agent has gone wants nothing, and fails as it starts. */
function wantsOf(row: RunRow, { users, pools }: Situation): (Want | undefined)[] {
  const user = users.peek(row.owner);
  return summariesOf(row).map((summary) => {
    const pool = poolOf(pools, summary.agent);
    if (!user || !pool || !mayUse(user, summary.agent) || isComplete(summary)) return undefined;
    return { pool, place: { user: user.name, hasCheckout: row.repository !== null } };
  });
}

/** An open circuit would fail the whole queue in a moment. So the runs wait, and one is the trial when it half opens. */
function isFailing({ pool, place: { user } }: Want): boolean {
  const { state } = pool.breakers.of(user);
  return state === "open" || (state === "half-open" && pool.runPlaces.has(user));
}

function poolOf(pools: Pools, name: string): Pool | undefined {
  return pools.all().find(({ agent }) => agent.name === name);
}

function placesIn(pool: Pool, wants: Want[]): Place[] {
  return wants.filter((want) => want.pool === pool).map(({ place }) => place);
}
