import { Command, Option } from "commander";
import { RUN_OUTCOMES, type Run, verdictOf, wentWell } from "../client/runs.ts";
import { timeText } from "../client/wording.ts";
import { countOption } from "./checkouts/options.ts";
import { callGateway, peopleAt, type RemoteFlags, urlOption } from "./remote.ts";
import { cancelRun, follow, readRun } from "./runs/follow.ts";
import { reportOf } from "./runs/report.ts";
import { dollars, tableOf } from "./terminal.ts";

const PAGE_SIZE = 500;

interface Flags extends RemoteFlags {
  user?: string;
  repository?: string;
  outcome?: string;
  schedule?: string;
  since?: string;
  limit: number;
  follow?: boolean;
  cancel?: boolean;
}

export const runsCommand = new Command("runs")
  .description("list runs, or show, follow or cancel some")
  .argument("[ids...]", "show these whole, in place of a list")
  .option("--user <name>", "only this user's")
  .option("--repository <name>", "only those in this repository")
  .addOption(new Option("--outcome <outcome>", "only those in which an agent ended so").choices(RUN_OUTCOMES))
  .option("--schedule <name>", "only those that this schedule started")
  .option("--since <time>", "a date or an ISO time, such as 2030-01-31; dates are in UTC")
  .addOption(countOption("--limit <count>", "the newest so many").default(50))
  .option(
    "--follow",
    "wait until the runs whose ids are given are done, and exit with 1 unless all went well",
  )
  .option("--cancel", "cancel the runs whose ids are given")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(show);

async function show(ids: string[], flags: Flags): Promise<void> {
  const { url, json } = flags;
  // The ids may be the output of a command that has failed.
  if ((flags.cancel || flags.follow) && ids.length === 0)
    throw new Error(`Give the ids of the runs to ${flags.cancel ? "cancel" : "follow"}.`);
  for (const id of flags.cancel ? ids : []) await cancelRun(url, id);
  const page = ids.length > 0 ? { runs: [] } : await list(flags);
  for (const id of ids) page.runs.push(await readRun(url, id));
  if (flags.follow || flags.cancel) page.runs = await follow(url, page.runs);
  if (json) console.log(JSON.stringify(page, null, 2));
  else if (ids.length > 0) console.log(reportOf(page.runs));
  else console.log(page.runs.length > 0 ? tableOfRuns(page.runs, await peopleAt(url)) : "No runs.");
  if (page.nextCursor && !json) console.error("There are older ones. Raise --limit to see them.");
  if (flags.follow) process.exitCode = Number(!page.runs.every(({ results }) => results.every(wentWell)));
}

async function list(flags: Flags): Promise<{ runs: Run[]; nextCursor?: string }> {
  const { url, user, repository, outcome, schedule, since, limit } = flags;
  const runs: Run[] = [];
  for (let cursor: string | undefined; ; ) {
    const query = {
      user,
      repository,
      outcome,
      schedule,
      since,
      cursor,
      limit: Math.min(PAGE_SIZE, limit - runs.length),
    };
    const page = await callGateway<Awaited<ReturnType<typeof list>>>(url, "/v2/runs", { query });
    runs.push(...page.runs);
    cursor = page.nextCursor;
    if (cursor === undefined || runs.length >= limit) return { runs, nextCursor: cursor };
  }
}

/** A row for each agent of each run. */
function tableOfRuns(runs: Run[], spell: (user: string) => string): string {
  const rows = runs.flatMap(({ id, createdAt, user, schedule, repository, results }) =>
    results.map((result) => {
      const { agent, usage, pushed } = result;
      const cost = typeof usage?.usd === "number" ? dollars(usage.usd) : undefined;
      return [
        id,
        timeText(createdAt),
        spell(user),
        schedule,
        repository,
        agent,
        verdictOf(result),
        cost,
        pushed?.branch,
      ];
    }),
  );
  return tableOf([
    ["ID", "ASKED", "USER", "SCHEDULE", "REPOSITORY", "AGENT", "OUTCOME", "COST", "PUSHED"],
    ...rows,
  ]);
}
