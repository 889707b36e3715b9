import { constants } from "node:os";
import { text } from "node:stream/consumers";
import { Command, Option } from "commander";
import type { RunResult } from "../client/runs.ts";
import { checkoutOptions } from "./checkouts/options.ts";
import { type RemoteFlags, remoteAt, urlOption } from "./remote.ts";
import { APPROVALS, type Approvals, Asker } from "./run/asker.ts";
import { sideBySide } from "./run/columns.ts";
import { Conversation } from "./run/conversation.ts";
import { endingOf, showCheckout, showLive } from "./run/live.ts";

const STOP_SIGNALS = ["SIGINT", "SIGTERM"] as const;

interface Flags extends RemoteFlags {
  agent?: string[];
  session?: string;
  cwd?: string;
  repository?: string;
  ref?: string;
  approvals?: Approvals;
  failOnRejected?: boolean;
}

const collect = (name: string, names: string[] = []) => [...names, name];
export const runCommand = new Command("run")
  .description("send a prompt to a running gateway, and show the reply")
  .argument("<prompt>", "the text, or - to read it from stdin")
  .addOption(urlOption())
  .option("--agent <name>", "the agent; repeat it to compare several", collect)
  .option("--cwd <folder>", "the folder on the gateway (default: the checkout, or else your workspace)");
checkoutOptions(runCommand)
  .addOption(
    new Option("--session <id>", "go on with this session").conflicts(["agent", "cwd", "repository", "ref"]),
  )
  .addOption(
    new Option(
      "--approvals <how>",
      "ask here, wait for /v2/approvals, or reject (default: ask, or reject with -)",
    ).choices(APPROVALS),
  )
  .option("--fail-on-rejected", "exit with 1 if a tool call was not allowed")
  .option("--json", "print the results as JSON, and nothing else on stdout")
  .action(run);

async function run(argument: string, flags: Flags): Promise<void> {
  const { url, agent: agents, session, cwd, repository, ref, json } = flags;
  const isPiped = argument === "-";
  if (isPiped && flags.approvals === "ask")
    throw new Error("With -, stdin holds the prompt and cannot answer. Use --approvals wait or reject.");
  const prompt = isPiped ? await readPrompt() : argument;
  const asker = new Asker(flags.approvals ?? (isPiped ? "reject" : "ask"));
  const remote = { ...remoteAt(url), cwd, repository, ref, sessionId: session, replay: { limit: 1 } };
  const conversations = (agents ?? [undefined]).map((agent) => new Conversation({ ...remote, agent }, asker));
  const isLive = conversations.length === 1 && !json;
  for (const { client } of conversations) {
    showCheckout(client, { isAlone: conversations.length === 1 });
    if (isLive) showLive(client);
  }

  let stoppedWith: number | undefined;
  for (const signal of STOP_SIGNALS) {
    process.on(signal, () => {
      if (stoppedWith) process.exit(stoppedWith);
      stoppedWith = 128 + constants.signals[signal];
      console.error(
        signal === "SIGINT" ? "\nCancelling. Press Ctrl-C again to leave at once." : "\nCancelling.",
      );
      for (const conversation of conversations) conversation.cancel();
    });
  }
  // As when the reply is piped into `head`.
  process.stdout.on("error", () => process.exit(1));

  const results = await Promise.all(conversations.map((conversation) => conversation.send(prompt)));
  asker.close();
  if (json) console.log(JSON.stringify({ results }, null, 2));
  else if (isLive) console.error(results.map(endingOf).join());
  else console.log(sideBySide(results, process.stdout.columns || Number(process.env.COLUMNS) || 100));
  process.exitCode = stoppedWith ?? Number(!results.every((result) => succeeded(result, flags)));
}

async function readPrompt(): Promise<string> {
  const prompt = await text(process.stdin);
  if (prompt.trim() === "")
    throw new Error("There is no prompt on stdin. Pipe one in, or give it in place of -.");
  return prompt;
}

/** A question changes no file, and is no failure for that. */
function succeeded({ outcome, verify, rejected }: RunResult, { failOnRejected }: Flags): boolean {
  const isGood = outcome === "succeeded" || (outcome === "no_changes" && !verify?.exitCode);
  return isGood && !(failOnRejected && rejected.length > 0);
}
