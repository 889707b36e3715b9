import type { Candidate } from "./candidate/candidate.ts";
import { checkoutEdits } from "./conversions.ts";
import type { Records } from "./records.ts";
import { edited } from "./trees.ts";
import { prepareRestore, restore } from "./undo/restore.ts";
import { takeBack } from "./undo/take-back.ts";
import type { WorkTree } from "./work-tree.ts";

/**
 * Makes the files on the disk the candidate's: with what others have added to the branch, and without the changes to
 * sensitive files. The record that it leaves puts everything back afterwards, also what `verify` has written.
 */
export async function layOut(tree: WorkTree, records: Records, candidate: Candidate): Promise<void> {
  const { checkpoint: now, own } = candidate;
  const before = {
    files: await edited(tree, now.files, await checkoutEdits(tree, own.onDisk, candidate.tree)),
  };
  const { target } = await takeBack(tree, now, [{ before, after: now, isWhole: true }]);
  await records.save("restoring", { to: now });
  await prepareRestore(tree, now, target);
  await restore(tree, now, target);
}
