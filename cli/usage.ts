import { Command } from "commander";
import { addUsage, type Balance, type PullRequestTotals, type Usage } from "../client/usage.ts";
import type { Group, UsageRow } from "../src/store/tables/usage.ts";
import { callGateway, peopleAt, type RemoteFlags, urlOption } from "./remote.ts";
import { dollars, tableOf } from "./terminal.ts";

const LATEST_PULL_REQUESTS = 10;

interface Options extends RemoteFlags {
  groupBy: string;
  user?: string;
  repository?: string;
  since?: string;
  until?: string;
}

interface Report {
  rows: UsageRow[];
  budgets: Balance[];
  /** Absent if none has been opened. */
  pullRequests?: {
    agents: PullRequestTotals[];
    pullRequests: { url: string; state: string; agent: string; usd: number | null }[];
  };
}

export const usageCommand = new Command("usage")
  .description("print the tokens and dollars that a running gateway's users have spent, and their budgets")
  .option(
    "--group-by <list>",
    "any of user, agent, model, session, repository and day, joined by commas",
    "user",
  )
  .option("--since <time>", "a date or an ISO time, such as 2030-01-31; dates are in UTC")
  .option("--until <time>", "the first date or time to leave out")
  .option("--user <name>", "only this user")
  .option("--repository <name>", "only the sessions with a checkout of this repository")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(async ({ url, json, groupBy, ...query }: Options) => {
    const { rows } = await callGateway<Report>(url, "/v2/usage", { query: { ...query, groupBy } });
    const opened = await callGateway<Required<Report>["pullRequests"]>(url, "/v2/usage/pull-requests", {
      query: { ...query, limit: LATEST_PULL_REQUESTS },
    });
    const { budgets } = await callGateway<Report>(url, "/v2/budgets");
    const report = {
      rows,
      budgets: budgets.filter(({ user }) => user === (query.user ?? user)),
      pullRequests: opened.agents.length > 0 ? opened : undefined,
    };
    console.log(json ? JSON.stringify(report, null, 2) : describe(report, await peopleAt(url)));
  });

function describe({ rows, budgets, pullRequests }: Report, spell: (user: string) => string): string {
  const named = <Row extends { user?: string }>(row: Row) =>
    row.user ? { ...row, user: spell(row.user) } : row;
  const usage = rows.length > 0 ? usageTable(rows.map(named)) : "No usage was counted.";
  return [
    usage,
    pullRequests && pullRequestTables(pullRequests),
    budgets.length > 0 && budgetTable(budgets.map(named)),
  ]
    .filter(Boolean)
    .join("\n\n");
}

function pullRequestTables({ agents, pullRequests }: Required<Report>["pullRequests"]): string {
  const totals = tableOf([
    ["AGENT", "PULL REQUESTS", "MERGED", "COST", "EACH MERGED"],
    ...agents.map(({ agent, opened, merged, usd, usdPerMerged }) => [
      agent,
      whole(opened),
      whole(merged),
      costOf(usd),
      costOf(usdPerMerged),
    ]),
  ]);
  const latest = tableOf([
    ["LATEST PULL REQUESTS", "AGENT", "STATE", "COST"],
    ...pullRequests.map(({ url, agent, state, usd }) => [url, agent, state, costOf(usd)]),
  ]);
  return `${totals}\n\n${latest}`;
}

function usageTable(rows: UsageRow[]): string {
  const keys = Object.keys(rows[0] ?? {});
  const groups = keys.slice(0, keys.indexOf("requests")) as Group[];
  const total = rows.reduce(addUsage);
  const table = tableOf([
    [...groups.map((group) => group.toUpperCase()), "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"],
    ...rows.map((row) => [...groups.map((group) => row[group]), ...figuresOf(row)]),
    ...(rows.length > 1 ? [[...groups.map((_, index) => (index ? "" : "total")), ...figuresOf(total)]] : []),
  ]);
  if (!total.unpricedRequests) return table;
  return `${table}\n* Leaves out models that have no price. Find them with --group-by model, and add them to "prices" in the config.`;
}

function figuresOf(usage: Usage): string[] {
  const { requests, inputTokens, cachedTokens, outputTokens, usd, unpricedRequests } = usage;
  const cost = `${costOf(usd)}${unpricedRequests ? " *" : ""}`;
  return [...[requests, inputTokens, cachedTokens, outputTokens].map(whole), cost];
}

function budgetTable(budgets: Balance[]): string {
  const tokens = (count: number) => `${whole(count)} tokens`;
  const rowsOf = ({ user, per, resetsAt }: Balance, allowance: Balance["usd"], show: typeof dollars) =>
    allowance
      ? [[user, `${show(allowance.limit)} a ${per}`, show(allowance.left), resetsAt.slice(0, 10)]]
      : [];
  return tableOf([
    ["USER", "BUDGET", "LEFT", "RESETS"],
    ...budgets.flatMap((budget) => [
      ...rowsOf(budget, budget.usd, dollars),
      ...rowsOf(budget, budget.tokens, tokens),
    ]),
  ]);
}

function costOf(usd: number | null): string {
  return usd === null ? "-" : dollars(usd);
}

function whole(count: number): string {
  return count.toLocaleString("en-US");
}
