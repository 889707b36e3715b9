import type { Repository } from "../config/repository-schema.ts";
import { logIfFault, messageOf } from "../rpc/errors.ts";
import type { Candidate } from "./candidate/candidate.ts";
import { checkoutEdits } from "./conversions.ts";
import { inTurn } from "./programs.ts";
import type { Records } from "./records.ts";
import { send } from "./remote/send.ts";
import { differences, edited, emptyTree } from "./trees.ts";
import { takeCheckpoint } from "./undo/checkpoint.ts";
import { startRestoring } from "./undo/restoring.ts";
import { takeBack } from "./undo/take-back.ts";
import type { WorkTree } from "./work-tree.ts";

export async function publish(
  tree: WorkTree,
  records: Records,
  repository: Repository,
  candidate: Candidate,
  branch: string,
): Promise<void> {
  const { commit, tip } = candidate;
  if (commit !== tip) {
    // First, since the push may arrive though its answer is lost.
    await records.save(`sent ${commit} ${branch}`, { branch, commit, onto: tip });
    const { slowPrograms } = tree.context.shares.of(tree.record.owner);
    await inTurn(slowPrograms, tree.job.signal, () => send(tree, repository, candidate, branch));
  }
  await records.save("pushed", { branch, commit, tree: candidate.tree });
}

/**
 * Leaves the checkout as a person's own commit, pull and push would: at the pushed commit, with what others had added.
 * The agent can then pull the branch. It never fails, since the next push also works from a checkout that is behind.
 */
export async function catchUp(
  tree: WorkTree,
  records: Records,
  candidate: Candidate,
  branch: string,
): Promise<void> {
  try {
    await moveTo(tree, records, candidate, branch);
  } catch (error) {
    logIfFault(error);
    const { owner: user, sessionId: session } = tree.record;
    tree.context.logger.warn({ user, session, reason: messageOf(error) }, "a checkout stays behind its push");
  }
}

async function moveTo(tree: WorkTree, records: Records, candidate: Candidate, branch: string): Promise<void> {
  const { commit, own, checkpoint, bySetup } = candidate;
  const now = await takeCheckpoint(tree, [candidate.tree]);
  if (!now.git || now.git.head !== checkpoint.git?.head) return;
  const incoming = await checkoutEdits(tree, own.tree, candidate.tree);
  const [leftOut, since] = await differences(tree, [own.tree, own.onDisk], [checkpoint.files, now.files]);
  const holdsOther = (file: string) =>
    leftOut.has(file) || bySetup.has(file) || (since.has(file) && since.get(file)?.to !== incoming.get(file));
  if ([...incoming.keys()].some(holdsOther)) return;
  const before = { files: await edited(tree, now.files, incoming) };
  const { target, clashes } = await takeBack(tree, now, [{ before, after: now, isWhole: true }]);
  if (clashes.length > 0) return;

  const refs = { ...now.git.refs, [`refs/remotes/origin/${branch}`]: commit };
  if (now.git.branch) refs[now.git.branch] = commit;
  const git = { ...now.git, head: commit, refs, staged: candidate.tree, operation: emptyTree(tree) };
  await startRestoring(tree, records, now, { from: now, to: { ...target, git } });
}
