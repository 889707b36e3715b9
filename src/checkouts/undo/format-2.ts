import { readHistory } from "../candidate/history.ts";
import { checkoutEdits, withAdded } from "../conversions.ts";
import type { Records } from "../records.ts";
import { differences, edited, hasObjects, isFile } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, takeCheckpoint } from "./checkpoint.ts";

/*
 * A checkpoint of stored format 2 holds files as `git add` converts them, and nothing of git's state. No redo was
 * recorded either. This works out what an undo needs and those records lack.
 */

const MAX_BASES_COMPARED = 1000;

/**
 * Prints the commit of the task's ref `$3` whose files are closest to the tree `$1`, from the start `$4` to the one that
 * the commit `$2` builds on. Of two as close, it takes the older. It prints nothing if `$2` builds on that one.
 */
const EARLIER_BASE = `
  base=$(git merge-base $2 $3) || exit 0
  merged=$(git rev-list --topo-order --reverse -${MAX_BASES_COMPARED} $base --not $4)
  [ -n "$merged" ] || exit 0
  for commit in $4 $merged; do echo $(git diff-tree -r --name-only $commit $1 | wc -l) $commit; done |
    sort -s -n -k 1,1 | sed -n "1{ /$base/d; s/.* //p; }"`;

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
 * The undo's target, with HEAD moved back past what the turns since `start` merged from the task's ref. If HEAD kept
 * such a merge while the files lost it, a push would revert colleagues' work.
 */
export async function withoutLaterMerges(
  workTree: WorkTree,
  target: Checkpoint,
  start: Checkpoint | undefined,
): Promise<Checkpoint> {
  const [{ git }, first] = [target, workTree.record.commit];
  if (!start?.isConverted || !git?.head || !first) return target;
  const { target: upstream = first } = await readHistory(workTree, []);
  const head = await workTree.line(EARLIER_BASE, { args: [start.files, git.head, upstream, first] });
  if (!head) return target;
  return {
    ...target,
    git: { ...git, head, refs: { ...git.refs, ...(git.branch && { [git.branch]: head }) } },
  };
}

/** Whether the files were as at this checkpoint again when the next turn began, or are so now. */
export async function cameBack(
  workTree: WorkTree,
  records: Records,
  checkpoint: Checkpoint,
  turns: number,
): Promise<boolean> {
  const next = (await records.get(`before ${turns + 1}`)) ?? (await takeCheckpoint(workTree));
  if (next.isConverted || !(await hasObjects(workTree, [checkpoint.files])))
    return next.files === checkpoint.files;
  return (await withExactBytes(workTree, checkpoint, next)).files === next.files;
}

/** Whether an undo may have left a turn's commits on the branch. The next push drops those. */
export async function undidFilesOnly(records: Records): Promise<boolean> {
  const turns = (await records.get("undos"))?.steps.map(({ turn }) => turn) ?? [];
  if (turns.length === 0 || (await records.get("pushed"))) return false;
  return (await records.get(`before ${Math.min(...turns)}`))?.isConverted === true;
}
