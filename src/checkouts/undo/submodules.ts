import { ask, FOR_EACH } from "../candidate/submodules.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Checkpoint } from "./checkpoint.ts";

/* A checkpoint has no copy of a submodule's files. It has the commit that each is at, and git has that commit's files. */

type Submodules = NonNullable<Checkpoint["submodules"]>;

/**
 * Checks out a commit in each submodule and in those inside it, without their settings, and keeps the edits there.
 * Prints `stuck` if an edit is in the way, if it lacks the commit, or if it is at one that no remote has, and which is
 * therefore someone's work. `$1` may be `--dry-run`.
 */
const CHECK_OUT = `
  top=$GIT_WORK_TREE dry_run=$1
  check_out() (
    folder=$(git_of "$1" rev-parse --absolute-git-dir) && at=$(git_of "$1" rev-parse --verify HEAD) || exit 1
    [ $at != $2 ] || exit 0
    [ -z "$(git_of "$1" rev-list -1 HEAD --not --remotes)" ] || exit 1
    # An agent can make either of these lead anywhere.
    cd -P "./$1" && [ "$PWD" = "$GIT_WORK_TREE/$1" ] || exit 1
    [ "\${folder#"$top"/}" != "$folder" ] && [ ! -e "$folder/reftable" ] || exit 1
    export GIT_WORK_TREE="$PWD" GIT_ALTERNATE_OBJECT_DIRECTORIES="$folder/objects"
    git -c core.quotePath=false diff-tree -r --ignore-submodules=none $at $2 | sed -n 's/^:160000 160000 [^ ]* //p' |
      while read -r wanted status inner; do [ ! -e "./$inner/.git" ] || check_out "$inner" $wanted || exit 1; done || exit 1
    copy_index "$folder"
    git update-index -q --ignore-submodules --refresh && git read-tree $dry_run -m -u $at $2 || exit 1
    [ -z "$dry_run" ] || exit 0
    echo $2 > "$TMPDIR/HEAD"
    mv -fT "$GIT_INDEX_FILE" "$folder/index" && mv -fT "$TMPDIR/HEAD" "$folder/HEAD"
  ) > /dev/null 2>&1 < /dev/null
  ${FOR_EACH}
    if check_out "$path" $commit; then echo -; else echo stuck; fi
  done`;

const POINTERS = `${FOR_EACH}
    git ls-tree -d $1 -- "$path" | sed -n 's/^160000 commit \\([0-9a-f]*\\).*/\\1/p' | grep . || echo $commit
  done`;

/** The same submodules, at the commits that this tree names. */
export async function asInTree(
  workTree: WorkTree,
  submodules: Submodules,
  tree: string,
): Promise<Submodules> {
  const commits = await ask(workTree, POINTERS, submodules, [tree]);
  return submodules.map(([folder, commit], index) => [folder, commits[index] ?? commit]);
}

/** Where the submodules would be without these intervals, the newest first. Those in `clashes` stay as they are. */
export async function takeBackSubmodules(
  workTree: WorkTree,
  now: Checkpoint,
  intervals: { before: Checkpoint; after: Checkpoint }[],
): Promise<{ submodules?: Submodules; clashes: string[] }> {
  const wanted = new Map(now.submodules);
  const clashes = new Set<string>();
  for (const { before, after } of intervals) {
    const left = new Map(after.submodules);
    for (const [folder, commit] of await submodulesBefore(workTree, before, after)) {
      const current = wanted.get(folder);
      if (!current || current === commit || left.get(folder) === commit) continue;
      if (current === left.get(folder)) wanted.set(folder, commit);
      else clashes.add(folder);
    }
  }
  const moves = movesOf(now, [...wanted]);
  const answers = await ask(workTree, CHECK_OUT, moves, ["--dry-run"]);
  for (const [index, [folder]] of moves.entries()) if (answers[index] === "stuck") clashes.add(folder);
  return {
    submodules: now.submodules?.map(([folder, at]) => [
      folder,
      clashes.has(folder) ? at : (wanted.get(folder) ?? at),
    ]),
    clashes: [...clashes],
  };
}

export async function restoreSubmodules(
  workTree: WorkTree,
  now: Checkpoint,
  target: Checkpoint,
): Promise<void> {
  await ask(workTree, CHECK_OUT, movesOf(now, target.submodules ?? []));
}

/** One that was first checked out in the interval counts as having been at the commit that the index named. */
async function submodulesBefore(
  workTree: WorkTree,
  before: Checkpoint,
  after: Checkpoint,
): Promise<Submodules> {
  const known = new Map(before.submodules);
  const added = after.submodules?.filter(([folder]) => !known.has(folder)) ?? [];
  return [...known, ...(before.git ? await asInTree(workTree, added, before.git.staged) : [])];
}

function movesOf(now: Checkpoint, wanted: Submodules): Submodules {
  const at = new Map(now.submodules);
  return wanted.filter(([folder, commit]) => at.has(folder) && at.get(folder) !== commit);
}
