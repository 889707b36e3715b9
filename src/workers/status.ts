import type { UserBreaker } from "../../client/agents.ts";
import type { User } from "../users/user.ts";
import type { BreakerState } from "./breakers.ts";
import { failureFor } from "./failure.ts";
import { isBusy } from "./placement.ts";
import type { Pool } from "./pool.ts";

export interface AgentStatus {
  name: string;
  pool: {
    /** All of them, spares included. */
    processes: number;
    spares: number;
    /** Those that cannot be given to another session now. */
    busy: number;
    /** Sessions that have a worker. */
    sessions: number;
    queued: number;
    maxProcesses: number;
  };
  breaker: { state: BreakerState; retryAfterMs: number };
  /** It names users: show it only through `shownTo`. A user can be in it once for each node. */
  userBreakers?: UserBreaker[];
  lastStart?: Pool["lastStart"];
  /** It holds one user's stderr: show it only through `shownTo`. */
  lastFailure?: Pool["lastFailure"];
}

/** With a user, it has the circuit that this user meets. */
export function statusOf(pool: Pool, user?: User): AgentStatus {
  const { agent, workers, queued, breakers, lastStart, lastFailure } = pool;
  const { state, retryAfterMs } = user ? breakers.of(user.name) : pool.breaker;
  return {
    name: agent.name,
    pool: {
      processes: workers.length,
      spares: workers.filter(({ state }) => state.type === "spare").length,
      busy: workers.filter(isBusy).length,
      sessions: workers.flatMap((worker) => worker.sessions).length,
      queued,
      maxProcesses: agent.pool.maxProcesses,
    },
    breaker: { state, retryAfterMs },
    userBreakers: breakers.trippedUsers.map((name) => {
      const { state, retryAfterMs } = breakers.of(name);
      return { user: name, state, retryAfterMs };
    }),
    lastStart,
    lastFailure,
  };
}

/** What this user may know of an agent, on any route. */
export function shownTo(user: User, { lastStart, lastFailure, userBreakers = [], ...status }: AgentStatus) {
  return {
    ...status,
    ...(user.admin && { userBreakers: longestOfEach(userBreakers) }),
    version: lastStart?.version ?? null,
    lastStartedAt: lastStart ? new Date(lastStart.at).toISOString() : null,
    lastFailure: lastFailure ? failureFor(user, lastFailure) : null,
  };
}

/** For each user, by name, the breaker that stays open longest. */
function longestOfEach(breakers: UserBreaker[]): UserBreaker[] {
  const sorted = breakers.toSorted((a, b) => a.user.localeCompare(b.user) || a.retryAfterMs - b.retryAfterMs);
  return [...new Map(sorted.map((breaker) => [breaker.user, breaker])).values()];
}
