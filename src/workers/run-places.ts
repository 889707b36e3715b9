import type { AgentConfig } from "../config/agent-schema.ts";
import { isBusy } from "./placement.ts";
import type { Worker } from "./worker.ts";

/** Runs leave one worker in this many for chats, except in a pool that is too small to spare one. */
const WORKERS_PER_KEPT_ONE = 16;
const SMALL_POOL = 4;

/** One agent's part in a run. With a checkout it needs a worker to itself, and otherwise it may share one. */
export interface Place {
  user: string;
  hasCheckout: boolean;
}

interface PoolState {
  agent: AgentConfig;
  workers: Worker[];
  /** The people who will get the next workers that come free. */
  peopleWaiting(): number;
  hasSeveralUsers: boolean;
}

/** The part of one pool that runs have. A run has its place from before its checkout until after its push. */
export class RunPlaces {
  private readonly taken = new Set<Place>();

  constructor(private readonly poolState: () => PoolState) {}

  get workersForRuns(): number {
    const { agent, hasSeveralUsers } = this.poolState();
    const { maxProcesses } = agent.pool;
    const forChats = maxProcesses > SMALL_POOL ? Math.ceil(maxProcesses / WORKERS_PER_KEPT_ONE) : 0;
    // A shared pool keeps its last worker for a user who has none.
    return maxProcesses - forChats - Number(hasSeveralUsers);
  }

  has(user: string): boolean {
    return [...this.taken].some((place) => place.user === user);
  }

  /** `promised` are the places of runs that are ahead in the queue, and still wait for more. */
  hasRoom(wanted: Place[], promised: Place[]): boolean {
    return this.fits(wanted, [...this.taken, ...promised]);
  }

  /** Whether only other runs are in the way. */
  willHaveRoom(wanted: Place[]): boolean {
    return this.fits(wanted, []);
  }

  /** With room or without. Taking a place twice is the same as once. */
  take(place: Place): void {
    this.taken.add(place);
  }

  leave(place: Place): void {
    this.taken.delete(place);
  }

  private fits(wanted: Place[], ahead: Place[]): boolean {
    const { agent, workers, peopleWaiting } = this.poolState();
    const { maxProcesses, sessionsPerProcess } = agent.pool;
    const inChats = workers.filter((worker) => isBusy(worker) && !worker.sessions.some(({ isRun }) => isRun));
    const loadWith = (more: Place[]) =>
      inChats.length + peopleWaiting() + workersFor([...ahead, ...more], sessionsPerProcess);
    // A run that is larger than the pool starts when it is alone, and its agents take turns.
    if (loadWith(ahead.length > 0 ? wanted : wanted.slice(0, 1)) <= this.workersForRuns) return true;
    const atWork = new Set([...ahead.map(({ user }) => user), ...inChats.map(({ user }) => user.name)]);
    return !wanted.some(({ user }) => atWork.has(user)) && loadWith([]) < maxProcesses;
  }
}

function workersFor(places: Place[], sessionsPerProcess: number): number {
  const sharing = new Map<string, number>();
  for (const { user, hasCheckout } of places)
    if (!hasCheckout) sharing.set(user, (sharing.get(user) ?? 0) + 1);
  const shared = [...sharing.values()].reduce((sum, count) => sum + Math.ceil(count / sessionsPerProcess), 0);
  return shared + places.filter(({ hasCheckout }) => hasCheckout).length;
}
