import { Records } from "../checkouts/records.ts";
import type { Check, PullRequest } from "../forges/forge.ts";
import { ifStatus } from "../forges/http.ts";
import type { TriggerScope } from "./context.ts";
import type { Thread } from "./thread.ts";

/** Something about a pull request's latest commit that wants a round, though nobody has asked for one. */
export type Finding = { key: string } & (
  | { cause: "commit" }
  | { cause: "failed check"; check: Check }
  | { cause: "conflict"; paths: string[] }
);

/** Those that have had no round. While a round is at work there are none, since it is about to push. */
export async function findingsOn(scope: TriggerScope, thread: Thread): Promise<Finding[]> {
  const { pull, session, handled } = thread;
  if (pull?.state !== "open" || !session || !thread.isOwnPull || thread.isBusy) return [];
  const sent = await new Records(scope.context.store.checkouts, session.id).sent();
  const findings: Finding[] = [
    ...(sent.some(({ commit }) => commit === pull.head)
      ? []
      : [{ cause: "commit", key: `commit ${pull.head}` } as const]),
    ...(await failedChecks(scope, pull, handled)),
    ...(await conflicts(scope, pull, handled)),
  ];
  return findings.filter(({ key }) => !handled.has(key));
}

/** One that fails on the base too is not the agent's to mend. One that has yet to end there waits for that. */
async function failedChecks(
  { forge }: TriggerScope,
  pull: PullRequest,
  handled: Set<string>,
): Promise<Finding[]> {
  // Reviews still get their rounds from an account that may not read the checks.
  const checks = await forge.checksOn(pull.head).catch(ifStatus(403));
  const failed = (checks ?? [])
    .map((check) => ({ cause: "failed check", check, key: `check ${pull.head} ${check.name}` }) as const)
    .filter(({ check, key }) => check.state === "failed" && !handled.has(key));
  const onBase = failed.length > 0 ? await forge.checksOn(pull.base) : [];
  // Gitea adds the event to the name of an Actions job.
  const jobOf = ({ name }: Check) => name.replace(/ \((push|pull_request)\)$/, "");
  return failed.filter(
    ({ check }) => !onBase.some((each) => jobOf(each) === jobOf(check) && each.state !== "passed"),
  );
}

/** Git has the last word, since a forge also calls a draft unmergeable, or one that it has yet to look at. */
async function conflicts(
  { context, repository }: TriggerScope,
  pull: PullRequest,
  handled: Set<string>,
): Promise<Finding[]> {
  const key = `conflict ${pull.head}`;
  if (!pull.mayConflict || handled.has(key)) return [];
  const mirror = context.mirrors.of(repository);
  await mirror.update({ signal: context.stopped });
  const paths = await mirror.conflictsOf(pull.head, pull.base);
  return paths.length > 0 ? [{ cause: "conflict", key, paths }] : [];
}
