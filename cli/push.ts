import { Command } from "commander";
import { callSession, type RemoteFlags, urlOption } from "./remote.ts";

interface Flags extends RemoteFlags {
  branch?: string;
  message?: string;
  tree?: string;
  leaveOut?: boolean;
}

export const pushCommand = new Command("push")
  .description("commit what is left in a session's checkout, and push it as a branch")
  .argument("<session>", "the session's id")
  .option("--branch <name>", "the branch (default: the last one, or else the checkout's own)")
  .option("-m, --message <text>", "the commit's message (default: the session's title)")
  .option("--tree <id>", "push only if the files are still those that diff --stat gave this id")
  .option("--leave-out", "push even though some of the work is left out")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(async (id: string, { url, json, ...wish }: Flags) => {
    const response = await callSession(url, id, "push", { method: "POST", json: wish });
    const pushed = (await response.json()) as { branch: string; commit: string };
    console.log(
      json ? JSON.stringify(pushed, null, 2) : `Pushed ${pushed.commit.slice(0, 12)} to ${pushed.branch}.`,
    );
  });
