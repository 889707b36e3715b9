import { Command } from "commander";
import type { Run, Schedule } from "../client/runs.ts";
import { timeText } from "../client/wording.ts";
import { callGateway, type RemoteFlags, urlOption } from "./remote.ts";
import { printAccepted } from "./runs/report.ts";
import { tableOf } from "./terminal.ts";

export const schedulesCommand = new Command("schedules").description(
  "list schedules or, as an admin, fire one now",
);
schedulesCommand
  .command("list", { isDefault: true })
  .description("list the schedules, with their next and last time")
  .action(list);
schedulesCommand
  .command("fire")
  .description("queue a schedule's runs now, and print their ids")
  .argument("<name>", "the schedule")
  .action(fire);
for (const command of schedulesCommand.commands)
  command.addOption(urlOption()).option("--json", "print JSON");

async function list({ url, json }: RemoteFlags): Promise<void> {
  const { schedules } = await callGateway<{ schedules: Schedule[] }>(url, "/v2/schedules");
  const rows = schedules.map(({ name, cron, timezone, user, state, failures, nextAt, firedAt }) => {
    return [
      name,
      `${cron} ${timezone}`,
      user,
      state,
      failures,
      nextAt && timeText(nextAt),
      firedAt && timeText(firedAt),
    ];
  });
  if (json) console.log(JSON.stringify({ schedules }, null, 2));
  else if (rows.length === 0) console.log('No schedules. Add one under "schedules" in the config.');
  else console.log(tableOf([["NAME", "WHEN", "USER", "STATE", "FAILURES", "NEXT", "LAST"], ...rows]));
}

async function fire(name: string, { url, json }: RemoteFlags): Promise<void> {
  const path = `/v2/schedules/${encodeURIComponent(name)}/fire`;
  const { runs } = await callGateway<{ runs: Run[] }>(url, path, { method: "POST" });
  printAccepted(runs, json);
}
