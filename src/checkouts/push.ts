import type { Repository } from "../config/repository-schema.ts";
import type { Candidate } from "./candidate/candidate.ts";
import type { CheckoutContext } from "./context.ts";
import { checkoutEdits } from "./conversions.ts";
import { inTurn } from "./programs.ts";
import { send } from "./remote/send.ts";
import { differences, isGitlink, within } from "./trees.ts";
import { takeCheckpoint } from "./undo/checkpoint.ts";
import { firstUndoneTurn } from "./undo/format-2.ts";
import { startRestoring } from "./undo/restoring.ts";
import { withEdits } from "./undo/take-back.ts";
import type { WorkTree } from "./work-tree.ts";

export async function publish(
  { config, mirrors, shares }: Pick<CheckoutContext, "config" | "mirrors" | "shares">,
  workTree: WorkTree,
  repository: Repository,
  candidate: Candidate,
  branch: string,
): Promise<void> {
  const { record, records, job } = workTree;
  const { commit, tip, links } = candidate;
  if (commit !== tip) {
    // First, since the push may arrive though its answer is lost.
    await records.save(`sent ${commit} ${branch}`, { branch, commit, onto: tip, links });
    const { slowPrograms } = shares.of(record.owner);
    await inTurn(slowPrograms, job.signal, () =>
      send(config, workTree, mirrors.of(repository), candidate, branch),
    );
  }
  await records.save(`arrived ${branch}`, commit);
  await records.save("undone at push", await firstUndoneTurn(records));
  await records.save("pushed", { branch, commit, tree: candidate.tree });
}

/**
 * Leaves the checkout as a person's own commit, pull and push would: at the pushed commit, with what others had added.
 * The agent can then pull the branch.
 */
export async function catchUp(workTree: WorkTree, candidate: Candidate, branch: string): Promise<void> {
  const { commit, own, checkpoint } = candidate;
  const now = await takeCheckpoint(workTree, [candidate.tree]);
  if (!now.git || now.git.head !== checkpoint.git?.head) return;
  const incoming = await checkoutEdits(workTree, own.tree, candidate.tree);
  const [merged, since] = await differences(
    workTree,
    [own.tree, candidate.tree],
    [checkpoint.files, now.files],
  );
  const isPassedOver = within(candidate.passedOver);
  const holdsOther = (file: string) =>
    isPassedOver(file) || (since.has(file) && since.get(file)?.to !== incoming.get(file));
  if ([...incoming.keys()].some(holdsOther)) return;
  const { target, clashes } = await withEdits(workTree, now, incoming);
  if (clashes.length > 0) return;

  const refs = { ...now.git.refs, [`refs/remotes/origin/${branch}`]: commit };
  if (now.git.branch) refs[now.git.branch] = commit;
  const git = { ...now.git, head: commit, refs, staged: candidate.tree, operation: workTree.emptyTree };
  const submodules = [...merged].filter(([, { to }]) => isGitlink(to)).map(([folder]) => folder);
  const folders = [...(target.folders ?? []), ...submodules];
  await startRestoring(workTree, now, { from: now, to: { ...target, folders, git } });
}
