import type { Candidate } from "./candidate/candidate.ts";
import { checkoutEdits } from "./conversions.ts";
import { failure } from "./programs.ts";
import type { Records } from "./records.ts";
import { shown } from "./trees.ts";
import { withEmptyFolders } from "./undo/checkpoint.ts";
import { prepareRestore, restore } from "./undo/restore.ts";
import { withEdits } from "./undo/take-back.ts";
import type { WorkTree } from "./work-tree.ts";

/**
 * Makes the files on the disk the candidate's: with what others have added to the branch, and without the changes to
 * sensitive files. The record that it leaves puts everything back afterwards, also what `verify` has written.
 */
export async function layOut(workTree: WorkTree, records: Records, candidate: Candidate): Promise<void> {
  const now = await withEmptyFolders(workTree, candidate.checkpoint);
  const { target, clashes } = await withEdits(
    workTree,
    now,
    await checkoutEdits(workTree, candidate.own.onDisk, candidate.tree),
  );
  if (clashes[0] !== undefined)
    throw failure(
      workTree.job.name,
      `Something that git ignores is in the way of ${shown(clashes[0])}, which the branch has.`,
      "Move it away.",
    );
  await records.save("restoring", { to: now });
  await prepareRestore(workTree, now, target);
  await restore(workTree, now, target);
}
