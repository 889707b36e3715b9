import type { PullRequestLink, Pushed } from "../../client/checkouts.ts";
import { mirrorName } from "../checkouts/places.ts";
import { branchNamed, shortName } from "../checkouts/repositories.ts";
import type { Repository } from "../config/repository-schema.ts";
import type { Forge, PullRequest, PullRequestText } from "../forges/forge.ts";
import { inertLine, inertQuote, withoutCommands } from "../forges/text/inert.ts";
import { Refusal } from "../rpc/errors.ts";
import { checkoutOf, push } from "../sessions/files/checkout-actions.ts";
import { lastWords } from "../sessions/log/history.ts";
import type { Session } from "../sessions/session.ts";
import type { PullRequestContext } from "./context.ts";
import { hasReceiptOf, receiptOf, withoutReceipt } from "./receipt.ts";
import { noteOpened, noteState } from "./records.ts";
import { scrubberFor } from "./secrets.ts";

/** What a push takes, and what the pull request is to say. Text that is not given stays as the forge has it. */
export interface Proposal extends Partial<PullRequestText> {
  branch?: string;
  tree?: string;
  leaveOut?: boolean;
  /** Present in a trigger's run. */
  round?: RoundProposal;
}

export interface RoundProposal {
  /** The title of a new pull request, and the subject of the commit. It is from the forge, and may be a stranger's. */
  title: string;
  /** The first line of a new pull request, such as `Closes #7`. */
  reason: string;
  branch?: string;
  /** Default: the branch that the checkout started from. */
  base?: string;
  /** The pull request that the round is about. Once that has ended, nothing is pushed. */
  number?: number;
}

export interface ProposeOptions {
  /** How many turns a new pull request's description is taken from. Default: the last. */
  turns?: number;
  endsRun?: boolean;
  /** Stops the push. */
  signal?: AbortSignal;
  onPushed?(pushed: Pushed): void;
}

/** Each step can be repeated, so one that a crash or the forge cuts short is finished by the next call. */
export async function propose(
  context: PullRequestContext,
  session: Session,
  proposal: Proposal,
  { turns, endsRun = false, signal, onPushed }: ProposeOptions = {},
): Promise<PullRequestLink> {
  const { repository, info } = checkoutOf(session);
  const { round, tree, leaveOut } = proposal;
  const forge = await context.forges.of(repository);
  const scrubber = scrubberFor(context.config, repository);

  // 1. All that can be refused is, before the push.
  if (round?.number !== undefined) checkOpen(await forge.pullRequest(round.number));
  const branch = branchNamed(proposal.branch ?? round?.branch) ?? info.branch;
  const found = await forge.pullRequestFrom(branch);
  const isOwn = !found || (await belongsTo(context, forge, repository, found, session.id));
  if (found && !isOwn && (proposal.title ?? proposal.body ?? proposal.draft) !== undefined)
    throw notOwn(found);
  const base = found?.base ?? round?.base ?? (await baseOf(context, repository, info.ref, branch));

  // 2. The work is pushed. An agent can choose its session's title, and a commit's message can close an issue.
  const title =
    proposal.title ??
    inertLine(scrubber.scrub(round?.title ?? session.record.title ?? `Changes on ${branch}`));
  const pushed = await push(session, { branch, tree, leaveOut, message: title }, { endsRun, signal });
  onPushed?.(pushed);

  // 3. The pull request is written. It is read again first, since a push can take minutes.
  let pull = found && checkOpen(await forge.pullRequest(found.number));
  if (pull && !isOwn) return linkTo(pull);
  const description = async () => {
    const words = scrubber.scrub(await lastWords(context.store.log, session.record, turns));
    return [round?.reason, words && inertQuote(words)].filter(Boolean).join("\n\n");
  };
  const body = proposal.body ?? (pull ? withoutReceipt(pull.body) : await description());
  const text = {
    title: proposal.title ?? pull?.title ?? title,
    body: `${withoutCommands(body.trim())}\n\n${await receiptOf(context, session, scrubber)}`.trim(),
    draft: proposal.draft ?? pull?.draft ?? false,
  };
  if (pull) await forge.editPullRequest(pull, text);
  else pull = await forge.openPullRequest(branch, base, text);

  // 4. It is recorded, for usage and for its rounds.
  const row = await context.store.pullRequests.get(mirrorName(repository), pull.number);
  if (row) {
    await noteState(context, row, "open");
    const subject = { action: "update", ...linkTo(pull), commit: pushed.commit };
    session.audit({ event: "pull_request", decision: "allow", by: session.record.owner, rule: "", subject });
  } else await noteOpened(context, repository, session.record, pull);
  return linkTo(pull);
}

/** One with no row may have been opened just before a crash. */
async function belongsTo(
  { store }: PullRequestContext,
  forge: Forge,
  repository: Repository,
  pull: PullRequest,
  sessionId: string,
): Promise<boolean> {
  const row = await store.pullRequests.get(mirrorName(repository), pull.number);
  if (row) return row.sessionId === sessionId;
  return hasReceiptOf(pull.body, sessionId) && pull.author.login === (await forge.account()).login;
}

/** Against any other branch than the checkout's own `ref`, the forge would show another diff than was reviewed. */
async function baseOf({ mirrors }: PullRequestContext, repository: Repository, ref: string, branch: string) {
  const base = shortName(ref);
  if (base !== branch && (await mirrors.of(repository).hasBranch(base))) return base;
  const cause =
    base === branch
      ? "the branch that the work is pushed to. Name another branch"
      : "no branch of the remote. Push the work, and open one on the forge";
  const message = `A pull request merges into the ref that the checkout started from, and ${base} is ${cause}.`;
  throw new Refusal("invalid_params", message);
}

function checkOpen(pull: PullRequest): PullRequest {
  if (pull.state === "open") return pull;
  throw new Refusal(
    "pull_request_closed",
    `The pull request ${pull.url} is ${pull.state}, so it did not get this work.`,
  );
}

function notOwn({ url, branch }: PullRequest): Refusal {
  const message = `${branch} has the pull request ${url}, which this session did not open. Leave out title, body and draft, or name another branch.`;
  return new Refusal("invalid_params", message);
}

function linkTo({ number, url }: PullRequest): PullRequestLink {
  return { number, url };
}
