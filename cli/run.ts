import { constants } from "node:os";
import { text } from "node:stream/consumers";
import { Command, Option } from "commander";
import { MINUTE } from "../client/durations.ts";
import { type RunResult, wentWell } from "../client/runs.ts";
import { WHEN_BUSY, type WhenBusy } from "../client/sessions.ts";
import { checkoutOptions, countOption } from "./checkouts/options.ts";
import { type RemoteFlags, remoteAt, urlOption } from "./remote.ts";
import { APPROVALS, type Approvals, Asker } from "./run/asker.ts";
import { sideBySide } from "./run/columns.ts";
import { Conversation } from "./run/conversation.ts";
import { endingOf, showCheckout, showLive } from "./run/live.ts";
import { QueuedRuns } from "./run/queued.ts";
import { printAccepted, reportOf } from "./runs/report.ts";

const STOP_SIGNALS = ["SIGINT", "SIGTERM"] as const;
const QUEUE_FLAGS = "--detach, --attempts, --push, --pull-request, --timeout or several repositories";

interface Flags extends RemoteFlags {
  agent?: string[];
  session?: string;
  whenBusy?: WhenBusy;
  cwd?: string;
  repository?: string[];
  ref?: string;
  approvals?: Approvals;
  failOnRejected?: boolean;
  detach?: boolean;
  attempts?: number;
  push?: boolean;
  pullRequest?: boolean;
  timeout?: number;
}

const collect = (name: string, names: string[] = []) => [...names, name];
const repositories = new Option(
  "--repository <name>",
  "work in a private checkout of this repository; repeat it for a run in each",
).argParser(collect);
export const runCommand = new Command("run")
  .description("send a prompt to a running gateway, and show the reply")
  .argument("<prompt>", "the text, or - to read it from stdin")
  .addOption(urlOption())
  .option("--agent <name>", "the agent; repeat it to compare several", collect)
  .option("--cwd <folder>", "the folder on the gateway (default: the checkout, or else your workspace)");
checkoutOptions(runCommand, repositories)
  .addOption(
    new Option("--session <id>", "go on with this session").conflicts(["agent", "cwd", "repository", "ref"]),
  )
  .addOption(
    new Option(
      "--when-busy <how>",
      "if that session is at work, wait for a turn, or steer the one that runs",
    ).choices(WHEN_BUSY),
  )
  .addOption(
    new Option(
      "--approvals <how>",
      "ask here, wait for /v2/approvals, or reject (default: ask, or reject with - and in the queue)",
    ).choices(APPROVALS),
  )
  .option("--fail-on-rejected", "exit with 1 if a tool call was not allowed")
  .option("--detach", "queue it, print each run's id, and leave")
  .addOption(
    countOption("--attempts <count>", "turns in all: a failed verify goes back to the agent (default: 1)"),
  )
  .option("--push", "push each result that succeeded")
  .option("--pull-request", "push each result that succeeded, and open or update its pull request")
  .addOption(countOption("--timeout <minutes>", "for a queued run's checkout and turns (default: 10)"))
  .option("--json", "print the results as JSON, and nothing else on stdout")
  .addHelpText("after", `\nWith ${QUEUE_FLAGS}, it goes through the gateway's queue.`)
  .action(run);

/** The exit code, once a signal has come. */
let stoppedWith: number | undefined;

async function run(argument: string, flags: Flags): Promise<void> {
  const { detach, attempts, push, pullRequest, timeout, repository = [] } = flags;
  const isPiped = argument === "-";
  const isQueued = Boolean(detach || attempts || push || pullRequest || timeout) || repository.length > 1;
  if (isPiped && flags.approvals === "ask")
    throw new Error("With -, stdin holds the prompt and cannot answer. Use --approvals wait or reject.");
  if (isQueued && flags.approvals === "ask")
    throw new Error(`With ${QUEUE_FLAGS}, nobody is asked here. Use --approvals wait or reject.`);
  const prompt = isPiped ? await readPrompt() : argument;
  // As when the reply is piped into `head`.
  process.stdout.on("error", () => process.exit(1));
  const results = await (isQueued ? throughQueue(prompt, flags) : converse(prompt, flags, isPiped));
  const isGood = (result: RunResult) =>
    wentWell(result) && !(flags.failOnRejected && result.rejected.length > 0);
  process.exitCode = stoppedWith ?? Number(!results.every(isGood));
}

async function converse(prompt: string, flags: Flags, isPiped: boolean): Promise<RunResult[]> {
  const {
    url,
    agent: agents = [undefined],
    session,
    whenBusy,
    cwd,
    repository: [repository] = [],
    ref,
    json,
  } = flags;
  const asker = new Asker(flags.approvals ?? (isPiped ? "reject" : "ask"));
  const remote = { ...remoteAt(url), cwd, repository, ref, sessionId: session, replay: { limit: 1 } };
  const conversations = agents.map((agent) => new Conversation({ ...remote, agent }, asker, whenBusy));
  const isLive = conversations.length === 1 && !json;
  for (const { client, isOwnTurn } of conversations) {
    showCheckout(client, { isAlone: conversations.length === 1 });
    if (isLive) showLive(client, isOwnTurn);
  }
  onStop(() => {
    for (const conversation of conversations) conversation.cancel();
  });
  const results = await Promise.all(conversations.map((conversation) => conversation.send(prompt)));
  asker.close();
  if (json) console.log(JSON.stringify({ results }, null, 2));
  else if (isLive) console.error(results.map(endingOf).join());
  else console.log(sideBySide(results, process.stdout.columns || Number(process.env.COLUMNS) || 100));
  return results;
}

async function throughQueue(prompt: string, flags: Flags): Promise<RunResult[]> {
  const { url, agent: agents, session: sessionId, whenBusy, cwd, ref, json } = flags;
  const { approvals, attempts, push, pullRequest } = flags;
  const timeoutMs = flags.timeout && flags.timeout * MINUTE;
  const request = {
    prompt,
    agents,
    sessionId,
    whenBusy,
    cwd,
    ref,
    approvals,
    attempts,
    push,
    pullRequest,
    timeoutMs,
  };
  const queued = new QueuedRuns(url);
  onStop(() => void queued.cancel());
  const accepted = await queued.submit(request, [...new Set(flags.repository ?? [undefined])]);
  if (flags.detach) {
    printAccepted(accepted, json);
    return [];
  }
  const runs = await queued.follow();
  const results = runs.flatMap((each) => each.results);
  console.log(json ? JSON.stringify({ results }, null, 2) : reportOf(runs));
  return results;
}

function onStop(cancel: () => void): void {
  for (const signal of STOP_SIGNALS) {
    process.on(signal, () => {
      if (stoppedWith) process.exit(stoppedWith);
      stoppedWith = 128 + constants.signals[signal];
      console.error(
        signal === "SIGINT" ? "\nCancelling. Press Ctrl-C again to leave at once." : "\nCancelling.",
      );
      cancel();
    });
  }
}

async function readPrompt(): Promise<string> {
  const prompt = await text(process.stdin);
  if (prompt.trim() === "")
    throw new Error("There is no prompt on stdin. Pipe one in, or give it in place of -.");
  return prompt;
}
