import type { Usage } from "../../client/usage.ts";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const fractions = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
});

export function tokens(count: number): string {
  return compact.format(count);
}

export function exactly(count: number): string {
  return count.toLocaleString("en");
}

/** Less than a cent is not shown as nothing. */
export function dollars(usd: number): string {
  return (usd > 0 && usd < 0.01 ? fractions : cents).format(usd);
}

export function tokensOf({ inputTokens, outputTokens }: Usage): number {
  return inputTokens + outputTokens;
}

export function costOf({ usd, unpricedRequests }: Usage): string {
  if (usd === null) return "no price";
  return unpricedRequests ? `over ${dollars(usd)}` : dollars(usd);
}

export function inBrief(usage: Usage): string {
  const count = `${tokens(tokensOf(usage))} tokens`;
  return usage.usd === null ? count : `${count} · ${costOf(usage)}`;
}
