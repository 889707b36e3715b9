import { randomUUID } from "node:crypto";
import { Records } from "../checkouts/records.ts";
import { mayPushTo } from "../checkouts/repositories.ts";
import type { Subject } from "../forges/forge.ts";
import { withoutInvisible } from "../forges/text/visible.ts";
import type { RoundProposal } from "../pull-requests/propose.ts";
import { logIfFault } from "../rpc/errors.ts";
import { type Plan, queuedRunOf } from "../runs/request.ts";
import type { Round } from "../store/tables/rounds.ts";
import { showRound } from "./comments.ts";
import type { TriggerScope } from "./context.ts";
import { findingsOn } from "./findings.ts";
import { promptFor } from "./prompt.ts";
import { digestOf, hasChangedUnseen, hasRoundsLeft, refuse } from "./refusals.ts";
import {
  auditTrigger,
  eventsOn,
  type Gathered,
  keyOf,
  requestsAmong,
  summaryOf,
  timeOf,
} from "./requests.ts";
import { type Thread, threadOf } from "./thread.ts";

/** Starts one round for all that has gathered on an issue or a pull request, or says why not. */
export async function answer(scope: TriggerScope, subject: Subject): Promise<void> {
  const gathered = await gather(scope, subject);
  const { thread, requests, findings } = gathered;
  const waiting = thread.rounds.find(({ state }) => state === "waiting");
  const round = waiting ?? newRound(thread);

  if (requests.length + findings.length === 0) return waiting && refuse(scope, gathered, round, "withdrawn");
  if (thread.pull && thread.pull.state !== "open") return refuse(scope, gathered, round, "closed");
  if (thread.isBusy) return waiting ? undefined : putOff(scope, round);
  if (!hasRoundsLeft(scope, gathered)) return refuse(scope, gathered, round, "no rounds left");
  if (!thread.session && (await hasChangedUnseen(scope, gathered, round)))
    return refuse(scope, gathered, round, "changed");
  return start(scope, gathered, round);
}

async function gather(scope: TriggerScope, subject: Subject): Promise<Gathered> {
  const thread = await threadOf(scope, subject);
  const events = await eventsOn(scope, subject);
  const requests = await requestsAmong(scope, subject, thread, events);
  // People are answered also while the checks cannot be read. The poll's own look at those reports that.
  const findings = await findingsOn(scope, thread).catch((error: unknown) => logIfFault(error) ?? []);
  return { subject, thread, events, requests, findings };
}

function newRound({ place, rounds }: Thread): Round {
  // The time orders a subject's rounds.
  const createdAt = Math.max(Date.now(), (rounds.at(-1)?.createdAt ?? 0) + 1);
  return { ...place, id: randomUUID(), createdAt, state: "waiting", details: {} };
}

/** Its requests are not stored. They are read again when its turn comes, so an edit counts, and a deleted comment does not. */
async function putOff(scope: TriggerScope, round: Round): Promise<void> {
  await scope.context.store.rounds.save(round);
  await showRound(scope, round);
}

async function start(scope: TriggerScope, gathered: Gathered, waiting: Round): Promise<void> {
  const { config, store, runs, logger } = scope.context;
  const { subject, thread, events, requests, findings } = gathered;
  const { session, pull } = thread;
  const run = queuedRunOf(config, scope.triggers.user, await planFor(scope, gathered));
  const summary = summaryOf(gathered);
  const pushed = session && (await new Records(store.checkouts, session.id).get("pushed"));
  const details = {
    ...waiting.details,
    ...{ run: run.id, sessionId: session?.id, causes: summary.causes, digest: digestOf(gathered) },
    readUpTo: events.reduce((latest, event) => Math.max(latest, timeOf(event)), 0),
    heads: [pull?.head, pushed?.commit].filter((commit) => commit !== undefined),
  };
  const round: Round = { ...waiting, state: "running", details };
  const keys = [...requests.map(keyOf), ...findings.map(({ key }) => key)];
  if (!(await store.rounds.take(round, keys, store.runQueue.insertions(run)))) return;
  runs.dispatch({ tellsOtherNodes: true });
  auditTrigger(scope, subject, { decision: "allow" }, { ...summary, run: run.id }, session?.id);
  logger.info(
    { repository: scope.repository.name, url: subject.url, ...summary, run: run.id },
    "a round was queued",
  );
  await showRound(scope, round);
}

async function planFor(scope: TriggerScope, gathered: Gathered): Promise<Plan> {
  const { context, repository, triggers } = scope;
  const { user, agent, model, approvals, attempts, timeoutMs } = triggers;
  const { session, pull } = gathered.thread;
  const where = session
    ? { sessionId: session.id, agents: [session.agent], whenBusy: "queue" as const }
    : {
        ...{ repository: repository.name, agents: [agent ?? context.runs.defaultAgentOf(user)], model },
        // A fork's author could move its branch after the request.
        ref: pull?.isFromFork ? pull.head : pull?.branch,
      };
  const [prompt, round] = [await promptFor(scope, gathered), await proposalFor(scope, gathered)];
  return {
    repository: repository.name,
    request: { ...where, prompt, approvals, attempts, timeoutMs, pullRequest: true, round },
  };
}

async function proposalFor(
  { context, repository }: TriggerScope,
  gathered: Gathered,
): Promise<RoundProposal> {
  const { subject, thread } = gathered;
  const { pull, session, isOwnPull } = thread;
  const opened = session && (await context.store.pullRequests.latestOf(session.id));
  const title = withoutInvisible(pull?.title ?? subject.title);
  const followUp = `Follow up on the ${summaryOf(gathered).causes.join(", ")}: ${title}`;
  if (!pull)
    return { title: opened ? followUp : title, reason: `Closes #${subject.number}`, number: opened?.number };
  const takesPush = isOwnPull || (!pull.isFromFork && mayPushTo(repository, pull.branch));
  return {
    title: followUp,
    reason: pull.isFromFork
      ? `This has the commits of ${pull.url}, which is from a fork, and adds to them.`
      : `For ${pull.url}`,
    branch: takesPush ? pull.branch : undefined,
    base: pull.isFromFork ? pull.base : undefined,
    number: pull.number,
  };
}
