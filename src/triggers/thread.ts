import type { PullRequest, SubjectRef } from "../forges/forge.ts";
import { noteState } from "../pull-requests/records.ts";
import type { Round, RoundPlace } from "../store/tables/rounds.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { TriggerScope } from "./context.ts";

/** How the gateway stands with one issue or pull request. */
export interface Thread {
  place: RoundPlace;
  /** The oldest first. */
  rounds: Round[];
  /** The keys of the events that have been dealt with. */
  handled: Set<string>;
  /** Present if the subject is one. */
  pull?: PullRequest;
  /** Where its next round goes. With none, that gets a new session. */
  session?: SessionRecord;
  /** The subject is the pull request that `session` has opened. Only then does more than a mention start a round. */
  isOwnPull: boolean;
  /** A round is at work on the subject, or in its session. */
  isBusy: boolean;
}

export async function threadOf(
  scope: TriggerScope,
  { kind, number }: SubjectRef,
  known?: PullRequest,
): Promise<Thread> {
  const { context, remote, forge } = scope;
  const { store } = context;
  const place = { remote, kind, number };
  const pull = kind === "pull" ? (known ?? (await forge.pullRequest(number))) : undefined;
  const row = pull && (await store.pullRequests.get(remote, number));
  if (row?.state === "closed" && pull && pull.state !== "closed") await noteState(context, row, pull.state);
  const rounds = await store.rounds.on(place);
  const opener = await usable(scope, row?.sessionId);
  const session = opener ?? (await lastSession(scope, rounds, pull));
  const isAtWork = (round: Round) =>
    round.state === "running" &&
    (rounds.some(({ id }) => id === round.id) ||
      (session !== undefined && round.details.sessionId === session.id));
  return {
    ...{ place, rounds, pull, session },
    handled: await store.rounds.keysOn(place),
    isOwnPull: opener !== undefined,
    isBusy: (await store.rounds.unreported(remote)).some(isAtWork),
  };
}

/** That of the latest round, unless its work is over or out of date. */
async function lastSession(
  scope: TriggerScope,
  rounds: Round[],
  pull?: PullRequest,
): Promise<SessionRecord | undefined> {
  const session = await usable(scope, rounds.findLast(({ details }) => details.sessionId)?.details.sessionId);
  // Such a checkout is of one commit, and cannot fetch the next.
  if (!session || (pull?.isFromFork && session.checkout?.commit !== pull.head)) return undefined;
  const opened = await scope.context.store.pullRequests.latestOf(session.id);
  return opened && opened.state !== "open" ? undefined : session;
}

/** People on the forge must not drive another user's session, with that user's rights and budget. */
async function usable(
  { context, triggers }: TriggerScope,
  id: string | undefined,
): Promise<SessionRecord | undefined> {
  const session = id === undefined ? undefined : await context.store.sessions.get(id);
  return session?.owner === triggers.user ? session : undefined;
}
