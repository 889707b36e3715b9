import type { AgentStatus } from "../workers/status.ts";

/** One agent on two nodes: their pools together, and the breaker that stays open longer. */
export function addStatus(a: AgentStatus, b: AgentStatus): AgentStatus {
  const pool = { ...a.pool };
  for (const key of Object.keys(pool) as (keyof typeof pool)[]) pool[key] += b.pool[key];
  const isWorse = a.breaker.state === "closed" || b.breaker.retryAfterMs > a.breaker.retryAfterMs;
  return { ...a, pool, breaker: isWorse ? b.breaker : a.breaker };
}
