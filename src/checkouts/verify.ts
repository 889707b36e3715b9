import type { Candidate } from "./candidate/candidate.ts";
import { leftoversIn } from "./candidate/submodules.ts";
import { checkoutEdits } from "./conversions.ts";
import { edited, shown } from "./trees.ts";
import { repositoriesIn, withEmptyFolders } from "./undo/checkpoint.ts";
import { prepareRestore, restore } from "./undo/restore.ts";
import { asInTree } from "./undo/submodules.ts";
import { withEdits } from "./undo/take-back.ts";
import type { WorkTree } from "./work-tree.ts";

/**
 * Makes the files on the disk the candidate's: with what others have added to the branch, with each submodule at its
 * commit, and without the changes to sensitive files. The record that it leaves puts everything back afterwards,
 * also what `verify` has written.
 */
export async function layOut(workTree: WorkTree, candidate: Candidate): Promise<void> {
  const now = await withEmptyFolders(workTree, candidate.checkpoint);
  const edits = await checkoutEdits(workTree, candidate.own.onDisk, candidate.tree);
  const whole = now.submodules?.filter(([folder]) => !candidate.passedOver.includes(folder)) ?? [];
  const submodules = await asInTree(workTree, whole, candidate.tree);
  const { target, clashes } = await withEdits(workTree, now, edits, submodules);
  const [clash] = clashes;
  if (clash !== undefined && whole.some(([folder]) => folder === clash))
    throw workTree.failure(
      `The submodule ${shown(clash)} cannot be put at the commit that a push would name.`,
      "Have the agent pull the branch and run git submodule update.",
    );
  if (clash !== undefined)
    throw workTree.failure(
      `Something that git ignores is in the way of ${shown(clash)}, which the branch has.`,
      "Move it away.",
    );
  // The script may run `git submodule update`, which goes by the index.
  const links = new Map(submodules.map(([folder, commit]) => [folder, `160000 ${commit}`]));
  target.git &&= { ...target.git, staged: await edited(workTree, target.git.staged, links) };
  await workTree.records.save("restoring", { to: now, laidOut: target });
  await prepareRestore(workTree, now, target);
  await restore(workTree, now, target);
}

/** What `verify` has written into a submodule cannot be put back. This keeps it from counting as work. */
export async function recordLeftovers(workTree: WorkTree, judged: Candidate): Promise<void> {
  const clean = repositoriesIn(judged.checkpoint).filter((folder) => !judged.passedOver.includes(folder));
  if (clean.length === 0) return;
  const { records } = workTree;
  const earlier = (await records.get("leftovers")) ?? (await records.get("after setup"))?.leftovers ?? [];
  await records.save("leftovers", [...new Map([...earlier, ...(await leftoversIn(workTree, clean))])]);
}
