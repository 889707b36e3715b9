import { DAY } from "./durations.ts";

/** What some model calls used: those of a turn, or of a row of `GET /v2/usage`. */
export interface Usage {
  requests: number;
  /** Cached tokens included. */
  inputTokens: number;
  /** Reasoning included. */
  outputTokens: number;
  /** The input tokens that were read from the provider's cache. */
  cachedTokens: number;
  /** What the calls that have a price cost. Null if none has. */
  usd: number | null;
  /** How many calls `usd` leaves out, if any. */
  unpricedRequests?: number;
}

/** What came of one agent's pull requests, as `GET /v2/usage/pull-requests` lists it. */
export interface PullRequestTotals {
  agent: string;
  opened: number;
  merged: number;
  /** What they all have cost. Null if no call had a price. */
  usd: number | null;
  /** What a merged one has cost, on average. */
  usdPerMerged: number | null;
}

/** A budget and what is left of it in this period, as `GET /v2/budgets` lists it. */
export interface Balance {
  user: string;
  per: "day" | "week" | "month";
  resetsAt: string;
  usd?: Allowance;
  tokens?: Allowance;
}

export interface Allowance {
  limit: number;
  spent: number;
  left: number;
}

/** The calendar's day, week or month, in UTC. A week starts on Monday. */
export function periodOf(per: Balance["per"], now: number): { start: number; end: number } {
  const today = new Date(Math.floor(now / DAY) * DAY);
  if (per === "month") {
    const [year, month] = [today.getUTCFullYear(), today.getUTCMonth()];
    return { start: Date.UTC(year, month), end: Date.UTC(year, month + 1) };
  }
  const start = today.getTime() - (per === "week" ? ((today.getUTCDay() + 6) % 7) * DAY : 0);
  return { start, end: start + (per === "week" ? 7 * DAY : DAY) };
}

export function addUsage(a: Usage | undefined, b: Usage): Usage {
  const unpricedRequests = (a?.unpricedRequests ?? 0) + (b.unpricedRequests ?? 0);
  const costs = [a?.usd, b.usd].filter((usd) => typeof usd === "number");
  return {
    requests: (a?.requests ?? 0) + b.requests,
    inputTokens: (a?.inputTokens ?? 0) + b.inputTokens,
    outputTokens: (a?.outputTokens ?? 0) + b.outputTokens,
    cachedTokens: (a?.cachedTokens ?? 0) + b.cachedTokens,
    usd: costs.length > 0 ? roundUsd(costs.reduce((sum, usd) => sum + usd)) : null,
    ...(unpricedRequests > 0 && { unpricedRequests }),
  };
}

/** To a billionth of a dollar, which drops the noise of adding binary fractions. */
export function roundUsd(usd: number): number {
  return Math.round(usd * 1e9) / 1e9;
}
