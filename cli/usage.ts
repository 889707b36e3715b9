import { Command } from "commander";
import { addUsage, type Balance, type Usage } from "../client/usage.ts";
import type { Group, UsageRow } from "../src/store/tables/usage.ts";
import { peopleAt } from "./people.ts";
import { callGateway, urlOption } from "./remote.ts";
import { dollars, tableOf } from "./terminal.ts";

interface Options {
  url: string;
  json?: boolean;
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
    const report = await reportAt(url, query);
    console.log(json ? JSON.stringify(report, null, 2) : describe(await withNames(report, url)));
  });

async function reportAt(url: string, query: Omit<Options, "url">): Promise<Report> {
  const { rows } = await callGateway<Report>(url, "/v2/usage", { query });
  const { budgets } = await callGateway<Report>(url, "/v2/budgets");
  return { rows, budgets: budgets.filter(({ user }) => user === (query.user ?? user)) };
}

async function withNames({ rows, budgets }: Report, url: string): Promise<Report> {
  const spell = await peopleAt(url);
  return {
    rows: rows.map((row) => (row.user ? { ...row, user: spell(row.user) } : row)),
    budgets: budgets.map((budget) => ({ ...budget, user: spell(budget.user) })),
  };
}

function describe({ rows, budgets }: Report): string {
  const usage = rows.length > 0 ? usageTable(rows) : "No usage was counted.";
  return budgets.length > 0 ? `${usage}\n\n${budgetTable(budgets)}` : usage;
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

function figuresOf({
  requests,
  inputTokens,
  cachedTokens,
  outputTokens,
  usd,
  unpricedRequests,
}: Usage): string[] {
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
