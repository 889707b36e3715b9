import { ask, FOR_EACH } from "../candidate/submodules.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Checkpoint } from "./checkpoint.ts";

/* A checkpoint has no copy of a submodule's files. It has the commit that each is at, and git has that commit's files. */

type Submodules = NonNullable<Checkpoint["submodules"]>;

/**
 * Checks out a commit in each submodule, without that one's settings, and keeps the edits in it. Prints `stuck` if one
 * of those is in the way, or if the submodule lacks the commit. `$1` may be `--dry-run`.
 */
const CHECK_OUT = `
  check_out() (
    folder=$(git_of "$path" rev-parse --absolute-git-dir) && at=$(git_of "$path" rev-parse --verify HEAD) || exit 1
    # An agent can make either of these lead anywhere.
    cd -P "./$path" && [ "$PWD" = "$GIT_WORK_TREE/$path" ] || exit 1
    [ "\${folder#"$GIT_WORK_TREE"/}" != "$folder" ] && [ ! -e "$folder/reftable" ] || exit 1
    export GIT_WORK_TREE="$PWD" GIT_ALTERNATE_OBJECT_DIRECTORIES="$folder/objects"
    copy_index "$folder"
    git update-index -q --ignore-submodules --refresh && git read-tree $1 -m -u $at $commit || exit 1
    [ -z "$1" ] || exit 0
    echo $commit > "$TMPDIR/HEAD"
    mv -fT "$GIT_INDEX_FILE" "$folder/index" && mv -fT "$TMPDIR/HEAD" "$folder/HEAD"
  ) > /dev/null 2>&1 < /dev/null
  ${FOR_EACH}
    if check_out $1; then echo -; else echo stuck; fi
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

/** Where the submodules would be without these spans, the newest first. Those in `clashes` stay as they are. */
export async function takeBackSubmodules(
  workTree: WorkTree,
  now: Checkpoint,
  spans: { before: Checkpoint; after: Checkpoint }[],
): Promise<{ submodules?: Submodules; clashes: string[] }> {
  const wanted = new Map(now.submodules);
  const clashes = new Set<string>();
  for (const { before, after } of spans) {
    const left = new Map(after.submodules);
    for (const [folder, commit] of before.submodules ?? []) {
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

function movesOf(now: Checkpoint, wanted: Submodules): Submodules {
  const at = new Map(now.submodules);
  return wanted.filter(([folder, commit]) => at.has(folder) && at.get(folder) !== commit);
}
