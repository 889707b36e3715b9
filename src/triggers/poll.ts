import { MINUTE } from "../../client/durations.ts";
import { mirrorName } from "../checkouts/places.ts";
import type { Repository } from "../config/repository-schema.ts";
import type { Account, Forge, Person, PullRequest, SubjectRef } from "../forges/forge.ts";
import { ifGone } from "../forges/http.ts";
import { noteState } from "../pull-requests/records.ts";
import type { PollRow } from "../store/tables/polls.ts";
import type { PullRequestRow } from "../store/tables/pull-requests.ts";
import { showRound } from "./comments.ts";
import type { Scope, TriggerContext, TriggerScope } from "./context.ts";
import { followRun } from "./endings.ts";
import { findingsOn } from "./findings.ts";
import { answer } from "./rounds.ts";
import { threadOf } from "./thread.ts";

/**
 * A change is read again for this long. A forge's lists can lag, and GitLab moves an issue's time only once a minute,
 * however many comments it gets.
 */
const OVERLAP = 2 * MINUTE;

/** Says whether the work has been done. */
type Attempt = (work: () => Promise<unknown>) => Promise<boolean>;

const accounts = new WeakMap<Forge, Account>();

/**
 * Reads one repository's forge, does what is due, and notes in `row` how far it got. Each step can be repeated, so a
 * failure on one issue holds up no other, and is thrown at the end.
 */
export async function poll(context: TriggerContext, repository: Repository, row: PollRow): Promise<void> {
  const { store } = context;
  const remote = mirrorName(repository);
  const [rounds, pulls] = [await store.rounds.unreported(remote), await store.pullRequests.open(remote)];
  if (!repository.triggers && rounds.length + pulls.length === 0) return;
  const scope = await scopeOf(context, repository);
  const triggered = await withTriggers(scope, row);
  const failures: unknown[] = [];
  const attempt: Attempt = async (work) => {
    if (context.draining) return false;
    try {
      await work();
      return true;
    } catch (error) {
      failures.push(error);
      return false;
    }
  };

  // 1. The rounds whose runs have ended get their reports.
  for (const round of rounds) await attempt(() => followRun(scope, round));
  // 2. The gateway's pull requests are read: whether they have ended, and what has gone wrong with them.
  for (const pull of pulls) await attempt(() => watch(scope, triggered, pull));
  if (triggered) {
    // 3. What has waited for a round to end starts its own.
    for (const round of rounds)
      if (round.state === "waiting") await attempt(() => answerOn(triggered, round));
    // 4. What people have said since the last poll is answered.
    await attempt(() => readChanges(triggered, row, attempt));
  }
  // 5. Each round's comment is brought up to date.
  for (const round of await store.rounds.unreported(remote)) await attempt(() => showRound(scope, round));
  if (failures.length > 0) throw failures[0];
}

async function scopeOf(context: TriggerContext, repository: Repository): Promise<Scope> {
  const forge = await context.forges.of(repository);
  const account = accounts.get(forge) ?? (await forge.account());
  accounts.set(forge, account);
  const writers = new Map<number, boolean>();
  const mayWrite = async (person: Person) => {
    const isWriter = writers.get(person.id) ?? (person.id > 0 && (await forge.mayWrite(person)));
    writers.set(person.id, isWriter);
    return isWriter;
  };
  return { context, repository, remote: mirrorName(repository), forge, account, mayWrite };
}

async function withTriggers(scope: Scope, row: PollRow): Promise<TriggerScope | undefined> {
  const { context, repository } = scope;
  if (!repository.triggers || row.startedAt === null) return undefined;
  if (row.changedSince === null) {
    row.startedAt = wholeSeconds(row.startedAt + (await context.forges.clockOffset(repository)));
    row.changedSince = row.startedAt - OVERLAP;
  }
  return { ...scope, triggers: repository.triggers, startedAt: row.startedAt };
}

async function watch(scope: Scope, triggered: TriggerScope | undefined, row: PullRequestRow): Promise<void> {
  const pull = await unlessDeleted(scope.forge, row.number);
  if (pull?.state !== "open") return end(scope, row, pull?.state ?? "closed");
  if (triggered?.triggers.user !== row.owner) return;
  const thread = await threadOf(triggered, { kind: "pull", number: row.number }, pull);
  // Only the label changes that, and it is found among the changes.
  if (thread.rounds.at(-1)?.details.refusal === "no rounds left") return;
  if ((await findingsOn(triggered, thread)).length > 0) await answerOn(triggered, thread.place);
}

async function unlessDeleted(forge: Forge, number: number): Promise<PullRequest | undefined> {
  const pull = await forge.pullRequest(number).catch(ifGone);
  if (pull) return pull;
  // The answer is the same if the token can no longer see the repository. Then this rejects.
  await forge.changedSince(Date.now());
  return forge.pullRequest(number).catch(ifGone);
}

/** A round that is at work on it would only make a push that nobody wants. */
async function end(
  { context, remote }: Scope,
  row: PullRequestRow,
  state: PullRequest["state"],
): Promise<void> {
  for (const { details } of await context.store.rounds.unreported(remote))
    if (details.run && details.sessionId === row.sessionId) await context.runs.cancel(details.run);
  await noteState(context, row, state);
}

async function answerOn(scope: TriggerScope, ref: SubjectRef): Promise<void> {
  const subject = await scope.forge.subject(ref);
  if (subject) return answer(scope, subject);
  const { rounds } = scope.context.store;
  for (const round of await rounds.on({ ...ref, remote: scope.remote }))
    if (round.state === "waiting") await rounds.save({ ...round, state: "reported" });
}

/** While nothing changes, `changedSince` stays, so the request is the same and costs nothing of a rate limit. */
async function readChanges(scope: TriggerScope, row: PollRow, attempt: Attempt): Promise<void> {
  const { context, repository, forge } = scope;
  const since = row.changedSince ?? scope.startedAt;
  const settled = Date.now() + (await context.forges.clockOffset(repository)) - OVERLAP;
  const changed = (await forge.changedSince(since)).sort((a, b) => a.updatedAt - b.updatedAt);
  const isListed = ({ kind, number }: SubjectRef) =>
    changed.some((each) => each.kind === kind && each.number === number);
  const failed: SubjectRef[] = [];
  for (const ref of row.failed.filter((each) => !isListed(each)))
    if (!(await attempt(() => answerOn(scope, ref)))) failed.push(ref);
  for (const subject of changed)
    if (!(await attempt(() => answer(scope, subject))))
      failed.push({ kind: subject.kind, number: subject.number });
  row.failed = failed;
  if (changed.length > 0) row.changedSince = Math.max(since, wholeSeconds(settled));
}

/** As GitHub and Gitea keep their times. */
function wholeSeconds(time: number): number {
  return Math.floor(time / 1000) * 1000;
}
