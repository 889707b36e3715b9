import { Command } from "commander";
import { addUsage, type Balance, type Usage } from "../client/usage.ts";
import type { Group, UsageRow } from "../src/store/tables/usage.ts";
import { callGateway, peopleAt, type RemoteFlags, urlOption } from "./remote.ts";
import { dollars, tableOf } from "./terminal.ts";

interface Options extends RemoteFlags {
  groupBy: string;
  user?: string;
  since?: string;
  until?: string;
}

interface Report {
  rows: UsageRow[];
  budgets: Balance[];
}

export const usageCommand = new Command("usage")
  .description("print the tokens and dollars that a running gateway's users have spent, and their budgets")
  .option("--group-by <list>", "any of user, agent, model, session and day, joined by commas", "user")
  .option("--since <time>", "a date or an ISO time, such as 2030-01-31; dates are in UTC")
  .option("--until <time>", "the first date or time to leave out")
  .option("--user <name>", "only this user")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(async ({ url, json, ...query }: Options) => {
    const { rows } = await callGateway<Report>(url, "/v2/usage", { query });
    const { budgets } = await callGateway<Report>(url, "/v2/budgets");
    const report = { rows, budgets: budgets.filter(({ user }) => user === (query.user ?? user)) };
    console.log(json ? JSON.stringify(report, null, 2) : describe(report, await peopleAt(url)));
  });

function describe({ rows, budgets }: Report, spell: (user: string) => string): string {
  const named = <Row extends { user?: string }>(row: Row) =>
    row.user ? { ...row, user: spell(row.user) } : row;
  const usage = rows.length > 0 ? usageTable(rows.map(named)) : "No usage was counted.";
  return budgets.length > 0 ? `${usage}\n\n${budgetTable(budgets.map(named))}` : usage;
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
  const cost = `${usd === null ? "-" : dollars(usd)}${unpricedRequests ? " *" : ""}`;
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

function whole(count: number): string {
  return count.toLocaleString("en-US");
}
