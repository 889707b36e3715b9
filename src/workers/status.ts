import type { BreakerState } from "./breaker.ts";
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
}

export function statusOf({ agent, workers, queued, breaker }: Pool): AgentStatus {
  const busy = workers.filter(({ seats }) => [...seats].some((seat) => seat.tenant?.idleSince === undefined));
  return {
    name: agent.name,
    pool: {
      processes: workers.length,
      spares: workers.filter(({ state }) => state.type === "spare").length,
      busy: busy.length,
      sessions: workers.flatMap((worker) => worker.tenants).length,
      queued,
      maxProcesses: agent.pool.maxProcesses,
    },
    breaker: { state: breaker.state, retryAfterMs: breaker.retryAfterMs },
  };
}
