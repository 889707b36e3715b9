import { hash } from "node:crypto";
import type { Subject } from "../forges/forge.ts";
import { inertCode } from "../forges/text/inert.ts";
import type { Round, RoundRefusal } from "../store/tables/rounds.ts";
import type { TriggerScope } from "./context.ts";
import { auditTrigger, type Gathered, keyOf, summaryOf } from "./requests.ts";

/** A forge may note a subject's change a moment after the event that made it. */
const CLOCK_SLACK = 2000;

/** The round that opens a pull request comes before that one's own. The label starts the count again. */
export function hasRoundsLeft({ triggers }: TriggerScope, { thread, requests }: Gathered): boolean {
  if (requests.some(({ cause }) => cause === "label")) return true;
  const started = thread.rounds.filter(({ details }) => details.run);
  const labelledAt = started.findLastIndex(({ details }) => details.causes?.includes("label"));
  const used = started.slice(Math.max(0, labelledAt)).length;
  return used < (thread.isOwnPull ? triggers.rounds : triggers.rounds + 1);
}

/**
 * Whether the asker may have seen another description, or other commits, than a new session would get. A forge does not
 * say when those were changed, so a stranger's subject must not have changed at all since the asker last acted on it.
 */
export async function hasChangedUnseen(
  scope: TriggerScope,
  gathered: Gathered,
  round: Round,
): Promise<boolean> {
  const { subject, events, requests } = gathered;
  // A round that is started again has passed this before, and the gateway's own comment has come since.
  if (round.details.digest === digestOf(gathered) || (await isTrusted(scope, subject))) return false;
  const askers = new Set(requests.map(({ author }) => author.id));
  const seenAt = events.findLast(({ author }) => askers.has(author.id))?.createdAt ?? 0;
  // It is read again, since its commits have been read after it.
  const now = await scope.forge.subject(subject);
  return !now || now.updatedAt > seenAt + CLOCK_SLACK;
}

/** The gateway's account, or someone who may write. */
export async function isTrusted(scope: TriggerScope, { author }: Pick<Subject, "author">): Promise<boolean> {
  return author.login === scope.account.login || scope.mayWrite(author);
}

/** Of what a subject's author can change. */
export function digestOf({ subject, thread: { pull } }: Gathered): string {
  return hash(
    "sha256",
    JSON.stringify([subject.title, subject.body, pull?.isFromFork && pull.head]),
    "base64url",
  );
}

/** Ends a round with no run. A lasting refusal is posted once in a row, since another bot may answer each. */
export async function refuse(
  scope: TriggerScope,
  gathered: Gathered,
  round: Round,
  refusal: RoundRefusal,
): Promise<void> {
  const { subject, thread, requests } = gathered;
  const wasSaid = thread.rounds.at(-1)?.details.refusal === refusal;
  if (wasSaid && refusal === "no rounds left") return;
  const state = wasSaid && refusal === "closed" ? "reported" : "ended";
  const details = {
    ...round.details,
    refusal,
    report: reportOf(scope, gathered, refusal),
    endedAt: Date.now(),
  };
  // With no rounds left, the requests stay for the label.
  const keys = refusal === "no rounds left" ? [] : requests.map(keyOf);
  if (await scope.context.store.rounds.take({ ...round, state, details }, keys))
    auditTrigger(
      scope,
      subject,
      { decision: "deny", rule: refusal },
      summaryOf(gathered),
      thread.session?.id,
    );
}

function reportOf({ triggers }: TriggerScope, { thread }: Gathered, refusal: RoundRefusal): string {
  return {
    withdrawn: "The request was withdrawn before its round began.",
    closed: `This pull request is ${thread.pull?.state}, so it gets no more rounds. Ask on an issue.`,
    "no rounds left": `This has had all its rounds. To go on with what has gathered since, add the label ${inertCode(triggers.label)}, or take it off and add it again.`,
    changed:
      "Its author may not write here, and it has changed since the request. Read it again, and then ask again.",
  }[refusal];
}
