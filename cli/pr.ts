import { Command } from "commander";
import type { PullRequestLink } from "../client/checkouts.ts";
import { callSession, type RemoteFlags, urlOption } from "./remote.ts";
import { oneLine } from "./terminal.ts";

export const prCommand = new Command("pr")
  .description("push a session's checkout, and open its pull request or update it")
  .argument("<session>", "the session's id")
  .option("--title <text>", "(default: as it is, or else the session's title)")
  .option(
    "--body <text>",
    "what stands above the receipt (default: as it is, or else the agent's last message)",
  )
  .option("--draft", "make it a draft")
  .option("--no-draft", "mark it as ready")
  .option("--branch <name>", "the branch (default: the last one, or else the checkout's own)")
  .option("--tree <id>", "push only if the files are still those that diff --stat gave this id")
  .option("--leave-out", "push even though some of the work is left out")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(async (id: string, { url, json, ...proposal }: RemoteFlags) => {
    const response = await callSession(url, id, "pull-request", { method: "POST", json: proposal });
    const link = (await response.json()) as PullRequestLink;
    console.log(json ? JSON.stringify(link, null, 2) : oneLine(link.url));
  });
