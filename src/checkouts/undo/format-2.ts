import { scratchCommit } from "../candidate/history.ts";
import { checkoutEdits, withAdded } from "../conversions.ts";
import type { Records } from "../records.ts";
import { differences, edited, hasObjects, isFile } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, takeCheckpoint } from "./checkpoint.ts";

/*
 * A checkpoint of stored format 2 holds files as `git add` converts them, and nothing of git's state. No redo was
 * recorded either. This works out what an undo needs and those records lack.
 */

const MAX_BASES_TRIED = 200;

/** Prints, for each commit after `$3`, the newest on the way there from `$3` whose merge leaves `$2` at its tree `$1`. */
const HELD = `
  files=$1 ours=$2 start=$3; shift 3
  for base; do
    for commit in $(git rev-list --first-parent -${MAX_BASES_TRIED} $base --not $start); do
      [ "$(git merge-tree --write-tree $ours $commit 2> /dev/null)" != $files ] || { echo $commit; break; }
    done
  done`;

/** A converted checkpoint gets the disk's bytes where they convert to its own, and else what git would write. */
export async function withExactBytes(
  workTree: WorkTree,
  checkpoint: Checkpoint,
  now: Checkpoint,
): Promise<Checkpoint> {
  if (!checkpoint.isConverted) return checkpoint;
  const [differing] = await differences(workTree, [checkpoint.files, now.files]);
  const inBoth = [...differing]
    .filter(([, { from, to }]) => isFile(from) && isFile(to))
    .map(([file]) => file);
  const converted = await withAdded(workTree, now.files, inBoth);
  return {
    files: await edited(workTree, now.files, await checkoutEdits(workTree, converted, checkpoint.files)),
  };
}

/**
 * Of the published commits that HEAD builds on, those whose changes the tree `files` still has. An undo may have taken
 * a merge out of the files and left it in HEAD, and a push on top of that would revert colleagues' work.
 */
export async function basesHeldBy(workTree: WorkTree, files: string, bases: string[]): Promise<string[]> {
  const start = workTree.record.commit;
  if (!start) return bases;
  const args = [files, await scratchCommit(workTree, files, [start]), start, ...bases];
  return ((await workTree.line(HELD, { args })) || start).split("\n");
}

/** Whether the files were as at this checkpoint again when the next turn began, or are so now. */
export async function cameBack(workTree: WorkTree, checkpoint: Checkpoint, turns: number): Promise<boolean> {
  const next = (await workTree.records.get(`before ${turns + 1}`)) ?? (await takeCheckpoint(workTree));
  if (next.isConverted || !(await hasObjects(workTree, [checkpoint.files])))
    return next.files === checkpoint.files;
  return (await withExactBytes(workTree, checkpoint, next)).files === next.files;
}

/** Whether an undo since the last push has put back files alone, and left the turn's commits on the branch. */
export async function undidFilesOnly(records: Records): Promise<boolean> {
  const turn = await firstUndoneTurn(records);
  if (turn === null || turn === (await records.get("undone at push"))) return false;
  return (await records.get(`before ${turn}`))?.isConverted === true;
}

export async function firstUndoneTurn(records: Records): Promise<number | null> {
  const turns = (await records.get("undos"))?.steps.map(({ turn }) => turn) ?? [];
  return turns.length > 0 ? Math.min(...turns) : null;
}
