import { randomUUID } from "node:crypto";
import { Records } from "../checkouts/records.ts";
import { mayPushTo } from "../checkouts/repositories.ts";
import type { ForgeEvent, Subject } from "../forges/forge.ts";
import { inertCode } from "../forges/text/inert.ts";
import { withoutInvisible } from "../forges/text/visible.ts";
import type { RoundProposal } from "../pull-requests/propose.ts";
import { type Plan, queuedRunOf } from "../runs/request.ts";
import type { Round } from "../store/tables/rounds.ts";
import { showRound } from "./comments.ts";
import type { TriggerScope } from "./context.ts";
import { type Finding, findingsOn } from "./findings.ts";
import { promptFor } from "./prompt.ts";
import { auditTrigger, eventsOn, hasChangedUnseen, keyOf, type Request, requestsAmong } from "./requests.ts";
import { type Thread, threadOf } from "./thread.ts";

/** All that a round would answer, and where. */
export interface Gathered {
  subject: Subject;
  thread: Thread;
  events: ForgeEvent[];
  requests: Request[];
  findings: Finding[];
}

const NO_ROUNDS_LEFT = "no rounds left";

/** Starts one round for all that has gathered on an issue or a pull request, or says why not. */
export async function answer(scope: TriggerScope, subject: Subject): Promise<void> {
  const thread = await threadOf(scope, subject);
  const events = await eventsOn(scope, subject);
  const requests = await requestsAmong(scope, subject, thread, events);
  const gathered = { subject, thread, events, requests, findings: await findingsOn(scope, thread) };
  const waiting = thread.rounds.find(({ state }) => state === "waiting");
  const round = waiting ?? newRound(thread);
  const { pull, session } = thread;

  if (requests.length + gathered.findings.length === 0) {
    if (waiting)
      await refuse(scope, gathered, round, "withdrawn", "The request was withdrawn before its round began.");
  } else if (pull && pull.state !== "open") {
    await refuse(
      scope,
      gathered,
      round,
      "closed",
      `This pull request is ${pull.state}, so it gets no more rounds. Ask on an issue.`,
    );
  } else if (thread.isBusy) {
    // Nothing of it is stored. It is read again when its turn comes, so an edit counts, and a deleted comment does not.
    if (waiting) return;
    await scope.context.store.rounds.save(round);
    await showRound(scope, round);
  } else if (!hasRoundsLeft(scope, gathered)) {
    const report = `This has had all its rounds. To go on with what has gathered since, add the label ${inertCode(scope.triggers.label)} anew.`;
    await refuse(scope, gathered, round, NO_ROUNDS_LEFT, report);
  } else if (!session && (await hasChangedUnseen(scope, subject, events))) {
    const report =
      "Its author may not write here, and it has changed since the request. Read it again, and then ask again.";
    await refuse(scope, gathered, round, "changed since the request", report);
  } else await start(scope, gathered, round);
}

function newRound({ place, rounds }: Thread): Round {
  // The time orders a subject's rounds.
  const createdAt = Math.max(Date.now(), (rounds.at(-1)?.createdAt ?? 0) + 1);
  return { ...place, id: randomUUID(), createdAt, state: "waiting", details: {} };
}

/** The count ends an exchange with another bot. The label starts it again, since a bot that answers comments adds none. */
function hasRoundsLeft({ triggers }: TriggerScope, { thread, requests }: Gathered): boolean {
  if (requests.some(({ cause }) => cause === "label")) return true;
  const started = thread.rounds.filter(({ details }) => details.run);
  const counted =
    started.length -
    Math.max(
      0,
      started.findLastIndex(({ details }) => details.causes?.includes("label")),
    );
  // The round that opens a pull request comes before its own.
  return counted < triggers.rounds + Number(!thread.isOwnPull);
}

/** The same refusal is posted once in a row, since another bot may answer each. */
async function refuse(
  scope: TriggerScope,
  gathered: Gathered,
  round: Round,
  refusal: string,
  report: string,
): Promise<void> {
  const { rounds } = scope.context.store;
  const { subject, thread, requests } = gathered;
  const last = thread.rounds.at(-1);
  const isRepeated =
    last !== round &&
    last?.details.refusal === refusal &&
    (refusal === NO_ROUNDS_LEFT || refusal === "closed");
  if (isRepeated && refusal === NO_ROUNDS_LEFT) return;
  const details = { ...round.details, refusal, report, endedAt: Date.now() };
  // With no rounds left, the requests stay for the label.
  const keys = refusal === NO_ROUNDS_LEFT ? [] : requests.map(keyOf);
  if (!(await rounds.take({ ...round, state: isRepeated ? "reported" : "ended", details }, keys))) return;
  auditTrigger(scope, subject, { decision: "deny", rule: refusal }, summaryOf(gathered), thread.session?.id);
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
    ...{ run: run.id, sessionId: session?.id, causes: summary.causes, readUpTo: events.at(-1)?.createdAt },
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

function summaryOf({ requests, findings }: Gathered): { causes: string[]; askers: string[] } {
  return {
    causes: [...new Set([...requests, ...findings].map(({ cause }) => cause))],
    askers: [...new Set(requests.map(({ author }) => author.login))],
  };
}
