import { pipeline } from "node:stream/promises";
import { Command } from "commander";
import type { Changes } from "../client/checkouts.ts";
import { changeCount, fileLines, refusalLines, reviewLines } from "./checkouts/describe.ts";
import { turnOption } from "./checkouts/options.ts";
import { callSession, urlOption } from "./remote.ts";
import { plain } from "./terminal.ts";

interface Flags {
  url: string;
  turn?: number;
  branch?: string;
  stat?: boolean;
}

export const diffCommand = new Command("diff")
  .description("print what has changed in a session's checkout, as a patch for git apply")
  .argument("<session>", "the session's id")
  .addOption(turnOption("only what this turn changed"))
  .option("--stat", "list the files and commits, and print no patch")
  .option("--branch <name>", "as a push to this branch would publish it (default: the checkout's branch)")
  .addOption(urlOption())
  .action(diff);

async function diff(id: string, { url, turn, branch, stat }: Flags): Promise<void> {
  // As when it is piped into `head`.
  process.stdout.on("error", () => process.exit(1));
  const query = { turn, branch };
  const changes = (await (await callSession(url, id, "changes", { query })).json()) as Changes;
  if (stat)
    return console.log(
      [...fileLines(changes.files), changeCount(changes), ...reviewLines(changes)].join("\n"),
    );
  if (changes.hidden > 0 || changes.files.length === 0) console.error(changeCount(changes));
  for (const line of refusalLines(changes)) console.error(line);
  const patch = await callSession(url, id, "changes", { query, accept: "text/x-diff" });
  // A pipe gets the very bytes. A terminal must not obey what an agent wrote into a file.
  if (process.stdout.isTTY) return void process.stdout.write(plain(await patch.text()));
  await pipeline(patch.body ?? [], process.stdout, { end: false }).catch(() => {
    throw new Error("The patch broke off before its end. Do not apply it, and try again.");
  });
}
