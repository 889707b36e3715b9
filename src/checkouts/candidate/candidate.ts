import type { Commit, LeftOut } from "../../../client/checkouts.ts";
import { failure } from "../programs.ts";
import type { Sent } from "../records.ts";
import { differences, edited, emptyTree, listsIn, shown } from "../trees.ts";
import type { Checkpoint } from "../undo/checkpoint.ts";
import type { WorkTree } from "../work-tree.ts";
import { joinBranch } from "./branch.ts";
import { type Authorship, commitOf, merge, readHistory, scratchCommit } from "./history.ts";
import type { LfsFile } from "./lfs.ts";
import { screen } from "./screen.ts";
import type { AfterSetup } from "./setup.ts";
import { stageAll } from "./stage.ts";

/** Prints the names in the tree `$1` of an open operation, the commits that are being merged, and the paths in conflict. */
const OPERATION = `
  git ls-tree -z --name-only $1; end_list
  git cat-file blob $1:MERGE_HEAD 2> /dev/null | grep -x '[0-9a-f]\\{40,64\\}' | tr '\\n' '\\0'; end_list
  git cat-file blob $1:conflicts 2> /dev/null | git update-index --index-info
  git ls-files -z --deduplicate`;

/** What a push would publish. The changes, the patch, `verify` and the push all read this. */
export interface Candidate {
  /** The checkout that it was made from. */
  checkpoint: Checkpoint;
  commit: string;
  tree: string;
  /** Where its diff starts. */
  base: string | null;
  baseTree: string;
  /** Those that the remote lacks. */
  commits: Commit[];
  leftOut: LeftOut[];
  lfs: LfsFile[];
  /** What the branch is at on the remote. */
  tip?: string;
  /** The branch has commits that the checkout lacks. */
  lacksTip: boolean;
  /** `tree` before the branch was merged in, and that with the sensitive files as the disk has them. */
  own: { tree: string; onDisk: string };
  /** The paths at which the disk differs from `own.tree` by what `setup` did. */
  bySetup: Set<string>;
  /** A merge or the like is still open in the checkout, with these paths in conflict. */
  unfinished?: string[];
  /** The paths at which it conflicts with the branch, which is then not merged in. */
  branchConflicts: string[];
}

export interface Ingredients {
  now: Checkpoint;
  setup?: AfterSetup;
  /** Its unpublished commits may be those of a turn that was undone. */
  hasDoubtfulCommits: boolean;
  /** Git's last known state, for a checkout that has lost its `.git`. */
  lastHead?: string | null;
  /** Where it would go. With none, nothing is merged in. */
  branch?: string;
  sent: Sent[];
  author: Authorship;
}

/** The checkout's HEAD, plus one commit of what remains and of what others have added to the branch. */
export async function buildCandidate(tree: WorkTree, ingredients: Ingredients): Promise<Candidate> {
  const { now, setup, branch, sent, author } = ingredients;
  const start = tree.record.commit;
  if (!now.git && now.files === emptyTree(tree))
    throw failure(
      tree.job.name,
      `The checkout's folder ${tree.folder} is missing or empty.`,
      "Restore it, or undo the turn that removed it.",
    );
  const head = now.git?.head ?? ingredients.lastHead ?? start;
  const operation = await readOperation(tree, now);
  const heads = [...(head ? [head] : []), ...operation.merging];
  const [history, staged] = await Promise.all([
    readHistory(tree, heads, branch),
    stageAll(tree, now, { head, staged: now.git?.staged ?? head ?? emptyTree(tree) }, setup),
  ]);
  // A forge shows nothing for a history that does not lead back to the project's, as after `git init`.
  const isUnrelated = start !== null && history.published.length === 0;
  const published = isUnrelated ? [start] : history.published;
  const screened = await screen(tree, staged, await filesOf(tree, published), history);
  const keepsCommits = now.git && !isUnrelated && !screened.mustSquash && !ingredients.hasDoubtfulCommits;
  const parents = keepsCommits ? heads : published;

  const { tip, target } = history;
  const work = { files: screened.files, parents };
  const joined = tip ? await joinBranch(tree, work, { tip, target, sent }) : undefined;
  const { files = work.files, conflicts = [] } = joined ?? {};
  const withBranch = tip && joined && conflicts.length === 0 ? [tip, ...parents] : parents;
  const { baseTree = emptyTree(tree), ...committed } = await commitOf(
    tree,
    { files, parents: withBranch, target },
    author,
  );
  const inConflict = [...new Set([...operation.conflicts, ...screened.conflicts])];
  return {
    ...committed,
    checkpoint: now,
    tree: files,
    baseTree,
    leftOut: [...screened.leftOut].sort().map(([file, reason]) => ({ path: shown(file), reason })),
    lfs: screened.lfs,
    tip,
    lacksTip: joined !== undefined,
    own: { tree: screened.files, onDisk: screened.onDisk },
    bySetup: staged.bySetup,
    unfinished: operation.hasSteps || inConflict.length > 0 ? inConflict.map(shown) : undefined,
    branchConflicts: conflicts.map(shown),
  };
}

/** `hasSteps`: a rebase or a series of picks is open, which one commit would not end. */
async function readOperation(tree: WorkTree, { git }: Checkpoint) {
  const isOpen = git && git.operation !== emptyTree(tree);
  const [names = [], merging = [], conflicts = []] = isOpen
    ? listsIn(await tree.run(OPERATION, { args: [git.operation] }))
    : [];
  return { hasSteps: names.some((name) => /^(rebase-|sequencer)/.test(name)), merging, conflicts };
}

/** The files of these commits, merged. In a conflict, the earlier in the list wins. */
async function filesOf(tree: WorkTree, [first, ...others]: string[]): Promise<string> {
  let joined = first ?? emptyTree(tree);
  for (const other of others) {
    const { files, conflicts } = await merge(tree, joined, other);
    const [changed] = await differences(tree, [joined, files]);
    const resolved = await edited(
      tree,
      files,
      new Map(conflicts.filter((file) => changed.has(file)).map((file) => [file, changed.get(file)?.from])),
    );
    joined = await scratchCommit(tree, resolved, [joined, other]);
  }
  return joined;
}
