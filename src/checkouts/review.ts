import type { Changes } from "../../client/checkouts.ts";
import { endsWithin, unlessAborted } from "../async/waiting.ts";
import type { Repository } from "../config/repository-schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Destination } from "./candidate/branch.ts";
import { buildCandidate, type Candidate } from "./candidate/candidate.ts";
import { refusalOf } from "./candidate/refusal.ts";
import { listChanges, MAX_LISTED } from "./changes.ts";
import type { CheckoutContext } from "./context.ts";
import { authorOf } from "./own-settings.ts";
import type { Records, Sent } from "./records.ts";
import { isOtherRef } from "./remote/mirror.ts";
import { allowedRepository, shortName } from "./repositories.ts";
import { takeCheckpoint } from "./undo/checkpoint.ts";
import { undidFilesOnly } from "./undo/format-2.ts";
import type { WorkTree } from "./work-tree.ts";

/** After this, a review goes by what the mirror has. A push waits for the remote, and checks the reviewed tree. */
const PATIENCE = 5000;

/** What a checkout needs to know of its session. */
export interface SessionFacts {
  readonly id: string;
  readonly agent: string;
  readonly title: string | null;
  readonly turns: number;
  readonly updatedAt: number;
}

/** Brings the mirror up to date. Throws if the remote cannot be read. */
export async function fetchRemote(
  context: Pick<CheckoutContext, "mirrors" | "stopped">,
  { record, job }: WorkTree,
  repository: Repository,
  signal = job.signal ?? context.stopped,
) {
  const mirror = context.mirrors.of(repository);
  await mirror.update({ signal });
  if (isOtherRef(record.ref)) await mirror.find(record.ref, { signal }).catch(logIfFault);
}

/** The same, for work that can do with an older mirror. A slow fetch goes on, for the next review. */
export async function tryFetch(
  context: Pick<CheckoutContext, "config" | "mirrors" | "stopped">,
  workTree: WorkTree,
): Promise<void> {
  const repository = allowedRepository(context.config, workTree.record);
  if (!repository) return;
  const { stopped } = context;
  const fetching = fetchRemote(context, workTree, repository, stopped);
  const waiting = workTree.mirrors.length === 0 ? fetching : endsWithin(fetching.catch(logIfFault), PATIENCE);
  await unlessAborted<unknown>(waiting, workTree.job.signal ?? stopped);
}

export async function candidateFor(
  context: CheckoutContext,
  workTree: WorkTree,
  session: SessionFacts,
  { branch, message }: { branch: string; message?: string },
): Promise<Candidate> {
  const { record, records } = workTree;
  const user = context.users.peek(record.owner);
  const sent = await records.sent();
  const [now, setup, leftovers, destination, identity] = await Promise.all([
    takeCheckpoint(workTree),
    records.get("after setup"),
    records.get("leftovers"),
    destinationOf(context, workTree, branch, sent),
    user ? authorOf(context, user) : { name: record.owner, email: "" },
  ]);
  return buildCandidate(workTree, {
    now,
    setup,
    leftovers,
    pushedLinks: sent.flatMap(({ links = [] }) => links),
    hasDoubtfulCommits: await undidFilesOnly(records),
    lastHead: now.git ? undefined : await lastHead(records, session.turns),
    branch: destination,
    author: {
      ...identity,
      message: message ?? session.title ?? `Changes from session ${session.id}`,
      time: session.updatedAt,
    },
  });
}

export async function changesOf(workTree: WorkTree, candidate: Candidate, branch: string): Promise<Changes> {
  const { base, commits, leftOut } = candidate;
  const [diff, refusal, verify, pushed] = await Promise.all([
    listChanges(workTree, candidate.baseTree, candidate.tree),
    refusalOf(workTree, candidate, { branch }),
    workTree.records.get("verified"),
    workTree.records.get("pushed"),
  ]);
  return {
    ...diff,
    hidden: diff.hidden + leftOut.filter(({ reason }) => reason === "sensitive").length,
    base,
    tree: candidate.tree,
    commits,
    leftOut: leftOut.slice(0, MAX_LISTED),
    refusal: refusal && { code: refusal.reason, message: refusal.message },
    verify,
    pushed,
  };
}

/** Undefined for whoever has lost the repository, who is shown nothing that has come since. */
async function destinationOf(
  context: Pick<CheckoutContext, "config" | "mirrors">,
  { record, records }: WorkTree,
  name: string,
  sent: Sent[],
): Promise<Destination | undefined> {
  const repository = allowedRepository(context.config, record);
  if (!repository) return undefined;
  const others = [record.ref, context.mirrors.of(repository).defaultBranch];
  const isOwnRef = shortName(record.ref) === name;
  return {
    name,
    sent: sent.filter(({ branch }) => branch === name),
    lastSeen: (await records.get(`arrived ${name}`)) ?? (isOwnRef ? record.commit : null),
    upstreams: [...new Set(others)].filter((each) => shortName(each) !== name),
  };
}

async function lastHead(records: Records, turns: number): Promise<string | null | undefined> {
  for (let turn = turns; turn > 0; turn--) {
    const git = (await records.get(`after ${turn}`))?.git ?? (await records.get(`before ${turn}`))?.git;
    if (git) return git.head;
  }
  return undefined;
}
