import { Command, Option } from "commander";
import { remoteAt, urlOption } from "./remote.ts";
import { Asker } from "./run/asker.ts";
import { sideBySide } from "./run/columns.ts";
import { Conversation, type Result } from "./run/conversation.ts";
import { endingOf, showLive } from "./run/live.ts";

const INTERRUPTED = 130;

interface Flags {
  url: string;
  agent?: string[];
  session?: string;
  cwd?: string;
  json?: boolean;
}

export function runCommand(): Command {
  const collect = (name: string, names: string[] = []) => [...names, name];
  return new Command("run")
    .description("send a prompt to a running gateway, and show the reply")
    .argument("<prompt>")
    .addOption(urlOption())
    .option("--agent <name>", "the agent; repeat it to compare several", collect)
    .option("--cwd <folder>", "the folder on the gateway (default: your workspace)")
    .addOption(new Option("--session <id>", "go on with this session").conflicts(["agent", "cwd"]))
    .option("--json", "print the results as JSON, and nothing else on stdout")
    .action(run);
}

async function run(prompt: string, { url, agent: agents, session, cwd, json }: Flags): Promise<void> {
  const asker = new Asker();
  const remote = { ...remoteAt(url), cwd, sessionId: session, replay: { limit: 1 } };
  const conversations = (agents ?? [undefined]).map((agent) => new Conversation({ ...remote, agent }, asker));
  const isLive = conversations.length === 1 && !json;
  if (isLive) for (const { client } of conversations) showLive(client);

  let isInterrupted = false;
  process.on("SIGINT", () => {
    if (isInterrupted) process.exit(INTERRUPTED);
    isInterrupted = true;
    console.error("\nCancelling. Press Ctrl-C again to leave at once.");
    for (const conversation of conversations) conversation.cancel();
  });
  // As when the reply is piped into `head`.
  process.stdout.on("error", () => process.exit(1));

  const results = await Promise.all(conversations.map((conversation) => conversation.send(prompt)));
  asker.close();
  if (json) console.log(JSON.stringify({ results }, null, 2));
  else if (isLive) console.error(results.map(endingOf).join());
  else console.log(sideBySide(results, process.stdout.columns || Number(process.env.COLUMNS) || 100));
  process.exitCode = isInterrupted ? INTERRUPTED : Number(!results.every(succeeded));
}

function succeeded({ stopReason }: Result): boolean {
  return stopReason === "end_turn";
}
