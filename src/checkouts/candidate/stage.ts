import type { LeftOut } from "../../../client/checkouts.ts";
import { withAdded } from "../conversions.ts";
import { differences, type Edits, edited, isFile, isGitlink, listsIn, paced, within } from "../trees.ts";
import type { Checkpoint } from "../undo/checkpoint.ts";
import type { WorkTree } from "../work-tree.ts";
import type { History } from "./history.ts";
import { type AfterSetup, changesOfSetup } from "./setup.ts";
import { inspectRepositories, type Leftovers } from "./submodules.ts";

/** By path. */
export type Reasons = Map<string, LeftOut["reason"]>;

export interface Staged {
  tree: string;
  /** The files that were taken from the disk, and not from the agent's index. */
  added: Set<string>;
  /** Those whose changes on the disk were passed over, because `setup` made them. */
  bySetup: Set<string>;
  /** The filters that the checkout's settings define. */
  filters: Set<string>;
  leftOut: Reasons;
}

export interface Past {
  setup?: AfterSetup;
  leftovers?: Leftovers;
  /** The commits to which its own pushes have moved submodules. */
  pushedLinks: string[];
}

/** Prints five lists: what git would look at again, what is new, what it is told to skip, the gitlinks and the filters. */
const STATUS = `
  enter
  exact_bytes
  if [ -n "$1" ]; then git read-tree $1; else copy_index .git; fi
  git diff-files -z --name-only --ignore-submodules=all 2> /dev/null; end_list
  if [ -n "$1" ]; then git ls-files -z --others --exclude-standard; else git_of . ls-files -z --others --exclude-standard; fi 2> /dev/null
  end_list
  git ls-files -z -v --stage > "$TMPDIR/entries"
  grep -az '^[Sa-z]' "$TMPDIR/entries" || :; end_list
  grep -az '^. 160000 [0-9a-f]* 0' "$TMPDIR/entries" || :; end_list
  git_of . config -z --name-only --get-regexp '^filter[.].*[.](clean|process)$' 2> /dev/null || :`;

/**
 * The tree that the checkout's own `git add --all` would leave in the index `staged`, less what `setup` made. A file
 * whose bytes are those in the index is not read again, so a new rule on line ends cannot change it.
 */
export async function stageAll(
  workTree: WorkTree,
  now: Checkpoint,
  staged: string,
  published: History["published"],
  { setup, leftovers = setup?.leftovers, pushedLinks }: Past,
): Promise<Staged> {
  const [[changed], bySetupThen, status] = await Promise.all([
    differences(workTree, [staged, now.files]),
    changesOfSetup(workTree, setup),
    workTree.run(STATUS, { args: [now.git ? "" : staged] }),
  ]);
  const [stale = [], untracked = [], flagged = [], gitlinks = [], filters = []] = listsIn(status);
  const leftOut: Reasons = new Map(now.skipped?.unreadable.map((file) => [file, "unreadable"]));
  const isUnreadable = within(leftOut.keys());
  const edits: Edits = new Map();
  const [added, bySetup] = [new Set<string>(), new Set<string>()];
  const isSetups = (file: string) => {
    const [made, found] = [bySetupThen.get(file), changed.get(file)];
    return made !== undefined && made.from === found?.from && made.to === found?.to;
  };

  for await (const file of paced(new Set([...stale, ...untracked]))) {
    const change = changed.get(file);
    if (!change || isUnreadable(file) || isGitlink(change.to)) continue;
    if (isSetups(file)) bySetup.add(file);
    else if (isFile(change.to)) added.add(file);
    else edits.set(file, change.to);
  }
  for await (const { flag, file } of paced(flagged.map(parseEntry))) {
    // A sparse checkout marks the files that it lacks with an S.
    const hasChanged = /s/i.test(flag) ? changed.get(file)?.to !== undefined : changed.has(file);
    if (hasChanged && !isSetups(file)) leftOut.set(file, "assumed_unchanged");
  }

  const nested = untracked.filter((file) => file.endsWith("/")).map((folder) => folder.slice(0, -1));
  // A tracked file that has become a repository is not listed as new.
  for (const [file, { to }] of changed) if (isGitlink(to)) nested.push(file);
  const found = await inspectRepositories(workTree, {
    published,
    pushedLinks,
    submodules: new Map(gitlinks.map(parseEntry).map(({ file, id }) => [file, id])),
    nested,
    madeBySetup: new Set(setup?.skipped?.repositories),
    leftovers: new Map(leftovers),
  });
  for (const [file, entry] of found.edits) if (!edits.has(file)) edits.set(file, entry);
  return {
    tree: await withAdded(workTree, await edited(workTree, staged, edits), [...added]),
    added,
    bySetup,
    filters: new Set(filters.map((key) => key.replace(/^filter\.|\.\w+$/g, ""))),
    leftOut: new Map([...leftOut, ...found.leftOut]),
  };
}

/** A line of `git ls-files -v --stage`. */
function parseEntry(line: string): { flag: string; id: string; file: string } {
  return { flag: line.charAt(0), id: line.split(" ")[2] ?? "", file: line.slice(line.indexOf("\t") + 1) };
}
