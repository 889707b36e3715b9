import picomatch from "picomatch";
import { clip } from "../audit.ts";
import { type Repository, repositoriesOf } from "../config/repository-schema.ts";
import type { Config } from "../config/schema.ts";
import { Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import type { User } from "../users/user.ts";

const MAX_REF_LENGTH = 250;
/** What git-check-ref-format(1) forbids, and what git would read as an option, a force or another revision. */
const NOT_IN_A_REF = /^[-+/]|^@?$|[\p{Cc}\p{Cs} ~^:?*[\\]|\.\.|@\{|\/\/|(^|\/)\.|\.lock(\/|$)|[/.]$/u;

/** The branches that `defaultBranch` names for code from a fork, as a glob of git's. */
export const FORK_BRANCHES = `*fork-${"[0-9a-f]".repeat(8)}*`;

/** One that the user may not use looks exactly like one that does not exist. */
export function repositoryFor(config: Config, user: User, name: string): Repository {
  const own = repositoriesOf(config, user);
  const found = own.find((repository) => repository.name === name);
  if (found) return found;
  const fix =
    own.length > 0
      ? `Choose one of: ${own.map((repository) => repository.name).join(", ")}.`
      : 'Ask the operator to add it under "repositories".';
  throw new Refusal("unknown_repository", `You have no repository "${clip(name)}". ${fix}`);
}

/** Undefined if the checkout's owner may no longer use its repository. */
export function allowedRepository(
  config: Config,
  { owner, repository }: CheckoutRecord,
): Repository | undefined {
  return repositoriesOf(config, { name: owner }).find(({ name }) => name === repository);
}

export function checkRef(kind: "ref" | "branch", name: string): void {
  if (name.length <= MAX_REF_LENGTH && !NOT_IN_A_REF.test(name)) return;
  throw new Refusal(
    "invalid_params",
    `${JSON.stringify(clip(name))} cannot name a ${kind}. Write up to ${MAX_REF_LENGTH} characters that git ` +
      'allows in a branch\'s name, with no "-" or "+" at the start.',
  );
}

/** `main` for `refs/heads/main`. Any other name stays as it is. */
export function shortName(ref: string): string {
  return ref.replace(/^refs\/heads\//, "");
}

/** A branch's short name, from what a client has sent. */
export function branchNamed(name: string | undefined): string | undefined {
  const branch = name === undefined ? undefined : shortName(name);
  if (branch !== undefined) checkRef("branch", branch);
  return branch;
}

export function mayPushTo({ pushBranches }: Repository, branch: string): boolean {
  return picomatch(pushBranches, { nonegate: true })(branch);
}

/** On a branch of any other name, code from a fork would pass for the team's own, and be set up with `setupEnv`. */
export function checkForkBranch({ setupEnv }: Repository, record: CheckoutRecord, branch: string): void {
  if (
    !record.isFromFork ||
    Object.keys(setupEnv).length === 0 ||
    picomatch(FORK_BRANCHES, { bash: true })(branch)
  )
    return;
  const message = `This checkout's code is from a fork or on no branch, so it goes only to a branch that says so, such as ${record.branch}. Leave out branch.`;
  throw new Refusal("policy_denied", message);
}

/** A name of the session's own, under the first pattern that leaves room for one. */
export function defaultBranch(repository: Repository, sessionId: string, isFromFork?: boolean): string {
  const own = (isFromFork ? "fork-" : "") + sessionId.slice(0, 8);
  const candidates = repository.pushBranches.map((glob) => glob.replace(/\*+/g, own));
  const fits = (branch: string) => branch.includes(own) && mayPushTo(repository, branch);
  return [`agents/${own}`, ...candidates].find(fits) ?? `agents/${own}`;
}
