import { DAY } from "../../client/durations.ts";
import { type Balance, roundUsd } from "../../client/usage.ts";
import type { Budget } from "../config/usage-schema.ts";
import { Refusal } from "../rpc/errors.ts";
import { type Spending, startOfDay } from "../store/tables/usage.ts";

/** The calendar's day, week or month, in UTC. A week starts on Monday. */
export function periodOf(per: Budget["per"], now: number): { start: number; end: number } {
  const today = new Date(startOfDay(now));
  if (per === "month") {
    const [year, month] = [today.getUTCFullYear(), today.getUTCMonth()];
    return { start: Date.UTC(year, month), end: Date.UTC(year, month + 1) };
  }
  const start = today.getTime() - (per === "week" ? ((today.getUTCDay() + 6) % 7) * DAY : 0);
  return { start, end: start + (per === "week" ? 7 * DAY : DAY) };
}

export function balanceOf(user: string, budget: Budget, spending: Spending, end: number): Balance {
  const allowance = (limit: number | undefined, spent: number) =>
    limit === undefined ? undefined : { limit, spent, left: Math.max(0, roundUsd(limit - spent)) };
  return {
    user,
    per: budget.per,
    resetsAt: new Date(end).toISOString(),
    usd: allowance(budget.usd, spending.usd),
    tokens: allowance(budget.tokens, spending.tokens),
  };
}

export function checkBalance({ per, resetsAt, usd, tokens }: Balance): void {
  const spent = (usd?.left === 0 && `$${usd.limit}`) || (tokens?.left === 0 && `${tokens.limit} tokens`);
  if (!spent) return;
  throw new Refusal(
    "budget_exceeded",
    `Your budget of ${spent} a ${per} is spent. Wait until ${resetsAt}, or ask the operator to raise it.`,
    { resetsAt },
  );
}

export function notPriced(model: string): Refusal {
  return new Refusal(
    "model_not_priced",
    `The model "${model}" has no price, so it cannot count toward your budget in dollars. Choose another, or ` +
      `ask the operator to ${howToPrice(model)}`,
    { model },
  );
}

export function howToPrice(model: string): string {
  return (
    `add prices: { "${model}": { like: … } } to the config, with a model that costs the same, ` +
    "or give its own rates as { input: …, output: …, cacheRead: … }."
  );
}
