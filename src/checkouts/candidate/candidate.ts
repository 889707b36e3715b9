import type { LeftOut } from "../../../client/checkouts.ts";
import { listsIn, shown } from "../trees.ts";
import type { Checkpoint } from "../undo/checkpoint.ts";
import { basesHeldBy } from "../undo/format-2.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Destination, type Joined, joinBranch } from "./branch.ts";
import { type Authorship, type Committed, commitOf, mergeAll, readHistory } from "./history.ts";
import type { LfsFile } from "./lfs.ts";
import { screen } from "./screen.ts";
import { type Past, stageAll } from "./stage.ts";

/** Prints the names in the tree `$1` of an open operation, the commits that are being merged, and the paths in conflict. */
const OPERATION = `
  git ls-tree -z --name-only $1; end_list
  git cat-file blob $1:MERGE_HEAD 2> /dev/null | grep -x '[0-9a-f]\\{40,64\\}' | tr '\\n' '\\0'; end_list
  git cat-file blob $1:conflicts 2> /dev/null | git update-index --index-info
  git ls-files -z --deduplicate`;

/** What a push would publish. The changes, the patch, `verify` and the push all read this. */
export interface Candidate extends Committed {
  /** The checkout that it was made from. */
  checkpoint: Checkpoint;
  tree: string;
  leftOut: LeftOut[];
  lfs: LfsFile[];
  /** The commits to which it moves submodules. */
  links: string[];
  /** What the branch is at on the remote. */
  tip?: string;
  /** How the work relates to `tip`. Only if it is `merged` does it hold others' commits that the checkout lacks. */
  joined: Joined;
  /** `tree` before the branch was merged in, and that with the sensitive files as the disk has them. */
  own: { tree: string; onDisk: string };
  /** The paths at which the disk holds something else than `own.tree`: what `setup` made, or what is left out. */
  passedOver: string[];
  /** A merge or the like is still open in the checkout, with these paths in conflict. */
  unfinished?: string[];
}

export interface Ingredients extends Past {
  now: Checkpoint;
  /** Its commits and merges may be those of a turn that was undone. */
  hasDoubtfulCommits: boolean;
  /** Git's last known state, for a checkout that has lost its `.git`. */
  lastHead?: string | null;
  /** Where it would go. With none, nothing is merged in. */
  branch?: Destination;
  author: Authorship;
}

/** The checkout's HEAD, plus one commit of what remains and of what others have added to the branch. */
export async function buildCandidate(workTree: WorkTree, ingredients: Ingredients): Promise<Candidate> {
  const { now, branch, author } = ingredients;
  const start = workTree.record.commit;
  if (!now.git && now.files === workTree.emptyTree)
    throw workTree.failure(
      `The checkout's folder ${workTree.folder} is missing or empty.`,
      "Restore it, or undo the turn that removed it.",
    );
  const head = now.git?.head ?? ingredients.lastHead ?? start;
  const operation = await readOperation(workTree, now);
  const heads = [...(head ? [head] : []), ...operation.merging];
  const history = await readHistory(workTree, heads, branch?.name);
  const index = now.git?.staged ?? head ?? workTree.emptyTree;
  const staged = await stageAll(workTree, now, index, history.published, ingredients);
  // A forge shows nothing for a history that does not lead back to the project's, as after `git init`.
  const isUnrelated = start !== null && history.published.length === 0;
  const bases = isUnrelated ? [start] : history.published;
  const published = ingredients.hasDoubtfulCommits ? await basesHeldBy(workTree, staged.tree, bases) : bases;
  const screened = await screen(workTree, staged, await mergeAll(workTree, published), history);
  const keepsCommits = now.git && !isUnrelated && !screened.mustSquash && !ingredients.hasDoubtfulCommits;
  const parents = keepsCommits ? heads : published;

  const { tip, target } = history;
  const work = { files: screened.files, parents };
  const joined: Joined = tip && branch ? await joinBranch(workTree, work, tip, branch) : { type: "ahead" };
  const merged = joined.type === "merged" ? { files: joined.files, tip } : undefined;
  const wish = { ...work, ...merged, target, resolved: operation.merging };
  const committed = await commitOf(workTree, wish, author);
  const inConflict = [...new Set([...operation.conflicts, ...screened.conflicts])];
  return {
    ...committed,
    checkpoint: now,
    tree: wish.files,
    leftOut: [...screened.leftOut].sort().map(([file, reason]) => ({ path: shown(file), reason })),
    lfs: screened.lfs,
    links: screened.links,
    tip,
    joined,
    own: { tree: screened.files, onDisk: screened.onDisk },
    passedOver: [...staged.bySetup, ...screened.leftOut.keys()],
    unfinished: operation.hasSteps || inConflict.length > 0 ? inConflict.map(shown) : undefined,
  };
}

/** `hasSteps`: a rebase or a series of picks is open, which one commit would not end. */
async function readOperation(workTree: WorkTree, { git }: Checkpoint) {
  const isOpen = git && git.operation !== workTree.emptyTree;
  const [names = [], merging = [], conflicts = []] = isOpen
    ? listsIn(await workTree.run(OPERATION, { args: [git.operation] }))
    : [];
  return { hasSteps: names.some((name) => /^(rebase-|sequencer)/.test(name)), merging, conflicts };
}
