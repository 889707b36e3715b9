import { MINUTE } from "../../client/durations.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { RunRow } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import { mayUse } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import type { Pool } from "../workers/pool.ts";
import type { Pools } from "../workers/pools.ts";
import type { Place } from "../workers/run-places.ts";
import { followUpOf, lineOf } from "./line.ts";
import { isComplete, summariesOf } from "./results.ts";

/** While a new config goes from node to node, one that lacks a run's user or agent leaves the run to the others. */
const CONFIG_GRACE = 5 * MINUTE;

/** The place that one of a run's tasks needs, and the pool that it is in. */
export interface PoolPlace {
  pool: Pool;
  place: Place;
}

/** How this node stands with a user. */
export interface UserLoad {
  /** Their runs that are at work here. */
  running: number;
  /** Lower for whoever has waited longer since their last run left the queue. */
  servedAt: number;
  /** Their runs have lately failed here for want of storage. */
  isPaused: boolean;
}

export interface NodeState {
  readonly users: Users;
  readonly pools: Pools;
  readonly shares: Shares;
  readonly sessions: Pick<Sessions, "peek">;
  readonly hasPeers: boolean;
  /** Those that a run at work has come from. */
  readonly linesAtWork: ReadonlySet<string | null>;
  loadOf(user: string): UserLoad;
  isAwaited(id: string): boolean;
}

/** Of the first runs of all lines, the one that leaves the queue now, if any has room. Users take turns. */
export function nextRun(
  heads: RunRow[],
  node: NodeState,
): { row: RunRow; wants: (PoolPlace | undefined)[] } | undefined {
  const candidates = heads
    .map((row) => ({ row, ...node.loadOf(row.owner) }))
    .sort((a, b) => a.running - b.running || a.servedAt - b.servedAt || a.row.queueOrder - b.row.queueOrder);
  const promised: PoolPlace[] = [];
  for (const { row, ...load } of candidates) {
    const wants = wantsOf(row, node);
    const given = wants.filter((want) => want !== undefined);
    if (isHeldBack(row, given, load, node)) continue;
    // In a session that is at work, its prompt waits with no worker of its own.
    const session = node.sessions.peek(followUpOf(row)?.sessionId ?? "");
    const needed = session?.isFreeFor(undefined) === false ? [] : given;
    if (needed.every(({ pool }) => pool.runPlaces.hasRoom(placesIn(pool, needed), placesIn(pool, promised))))
      return { row, wants };
    // Its places are set aside, or runs with one agent would take each as it comes free.
    if (needed.length > 1 && needed.every(({ pool }) => pool.runPlaces.willHaveRoom(placesIn(pool, needed))))
      promised.push(...needed);
  }
  return undefined;
}

/** A follow-up that must move from the line that it shares to that of its session, since it would wait there. */
export function misplacedFollowUp(
  heads: RunRow[],
  node: NodeState,
): { row: RunRow; line: string } | undefined {
  const inUse = new Set([...node.linesAtWork, ...heads.map(({ line }) => line)]);
  for (const row of heads) {
    const { sessionId = "", line = row.line ?? "" } = followUpOf(row) ?? {};
    const isAtWork = node.sessions.peek(sessionId)?.isFreeFor(undefined) === false;
    if (line !== row.line && (isAtWork || inUse.has(line))) return { row, line };
  }
  return undefined;
}

/** Whether it waits for something other than room in a pool. */
function isHeldBack(
  row: RunRow,
  wants: PoolPlace[],
  { running, isPaused }: UserLoad,
  node: NodeState,
): boolean {
  const { agents, whenBusy } = lineOf(row);
  if (whenBusy === "queue" && node.linesAtWork.has(row.line)) return true;
  // It holds its request, and so does each of its prompts.
  const bytes = row.requestSize * (1 + wants.length);
  if (running > 0 && !node.shares.of(row.owner).incoming.hasRoom(bytes)) return true;
  // A caller who waits is better served with an error.
  if (node.isAwaited(row.id)) return false;
  const isUnknown = !node.users.peek(row.owner) || agents.some((name) => !poolOf(node.pools, name));
  if (isUnknown && node.hasPeers && Date.now() - row.createdAt < CONFIG_GRACE) return true;
  return isPaused || wants.some(isFailing);
}

/** By position. A task whose user or agent has gone wants nothing, and fails as it starts. */
function wantsOf(row: RunRow, { users, pools }: NodeState): (PoolPlace | undefined)[] {
  const user = users.peek(row.owner);
  return summariesOf(row).map((summary) => {
    const pool = poolOf(pools, summary.agent);
    if (!user || !pool || !mayUse(user, summary.agent) || isComplete(summary)) return undefined;
    return { pool, place: { user: user.name, hasCheckout: row.repository !== null } };
  });
}

/** An open circuit would fail the whole queue in a moment. So the runs wait, and one is the trial when it half opens. */
function isFailing({ pool, place: { user } }: PoolPlace): boolean {
  const { state } = pool.breakers.of(user);
  return state === "open" || (state === "half-open" && pool.runPlaces.has(user));
}

function poolOf(pools: Pools, name: string): Pool | undefined {
  return pools.all().find(({ agent }) => agent.name === name);
}

function placesIn(pool: Pool, wants: PoolPlace[]): Place[] {
  return wants.filter((want) => want.pool === pool).map(({ place }) => place);
}
