import { posix } from "node:path";
import { failure } from "../programs.ts";
import { emptyTree, listsIn, pairsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";

const MAX_BRANCHES = 200;
const MAX_SKIPPED = 10_000;

/** A checkout at one moment. Its objects are the gateway's own copies. */
export interface Checkpoint {
  /**
   * A tree of exact bytes, with no submodule in it. It has the files that are not ignored, those that git or an earlier
   * checkpoint has, and each `.gitignore` that ignores itself.
   */
  files: string;
  /** What it has no copy of, though no rule ignores it. */
  skipped?: { repositories: string[]; unreadable: string[] };
  /** Folders that must be there though `files` may have nothing in them. Git takes a submodule with no folder for deleted. */
  folders?: string[];
  /** The commit of each submodule that is checked out. */
  submodules?: [folder: string, commit: string][];
  /** Absent if the checkout's `.git` was gone or spoiled. */
  git?: GitState;
  /** Stored format 2 made it, so `files` has what `git add` would have made of the bytes. */
  isConverted?: true;
}

export interface GitState {
  /** Null before the first commit. */
  head: string | null;
  /** Such as `refs/heads/main`. Null if HEAD is detached. */
  branch: string | null;
  /** The commit of each local branch. */
  refs: Record<string, string>;
  /** The index as a tree, less the paths that are in conflict. */
  staged: string;
  /** A tree of the `OPERATION_FILES`, and of the index's conflicts as the file `conflicts`. */
  operation: string;
  /** The blob of `.git/info/exclude`. */
  exclude: string;
  /** A blob that lists the paths with the mark `skip-worktree`, as are those outside a sparse checkout. */
  sparse?: string;
  /** The blob of `.git/logs/refs/stash`, which is git's list of stashes. */
  stash?: string;
}

/** What git keeps in `.git` while a merge, a rebase or the like is open. */
export const OPERATION_FILES =
  "MERGE_HEAD MERGE_MSG MERGE_MODE CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD rebase-merge rebase-apply sequencer";

/**
 * Writes the state to the file `state`, one value to a line, or nothing if `.git` is spoiled. Each object is hashed
 * again as it is copied, so an agent cannot show one content and later give another the same id.
 */
const READ_GIT_STATE = `
  read_git_state() (
    git_of . for-each-ref --count=${MAX_BRANCHES} --format='%(objectname) %(refname)' refs/heads > "$TMPDIR/refs" || exit 0
    git_of . ls-files -t --stage > "$TMPDIR/tagged" || exit 0
    sed -n 's/^S [^\\t]*\\t//p' "$TMPDIR/tagged" > "$TMPDIR/sparse"
    STASH=.git/logs/refs/stash
    [ -f $STASH ] && [ -r $STASH ] || STASH=/dev/null
    head=$(git_of . rev-parse --quiet --verify HEAD || :)
    both="$GIT_ALTERNATE_OBJECT_DIRECTORIES:.git/objects"
    import() {
      missing_from git > "$TMPDIR/missing"
      [ ! -s "$TMPDIR/missing" ] ||
        GIT_ALTERNATE_OBJECT_DIRECTORIES=$both git pack-objects -q --stdout < "$TMPDIR/missing" | git index-pack --stdin > /dev/null
    }
    { echo $head; cut -d ' ' -f 1 "$TMPDIR/refs"; [ ! -s $STASH ] || cut -d ' ' -f 2 $STASH; [ ! -f .git/MERGE_HEAD ] || cat .git/MERGE_HEAD; } |
      grep -x '[0-9a-f]\\{40,64\\}' | missing_from git > "$TMPDIR/commits"
    if [ -s "$TMPDIR/commits" ]; then
      GIT_ALTERNATE_OBJECT_DIRECTORIES=$both git rev-list --objects --no-object-names --stdin --not --all \\
        < "$TMPDIR/commits" > "$TMPDIR/objects" || exit 0
      import < "$TMPDIR/objects"
    fi

    mkdir "$TMPDIR/operation"
    if [ -n "$head" ] && git_of . diff-index --cached --quiet --ignore-submodules=none $head --
    then staged=$(git rev-parse $head^{tree})
    else
      cut -c 3- "$TMPDIR/tagged" > "$TMPDIR/entries"
      grep -v ^160000 "$TMPDIR/entries" | cut -d ' ' -f 2 | import
      grep '^[0-7]* [0-9a-f]* 0' "$TMPDIR/entries" | git update-index --index-info
      staged=$(git write-tree)
      grep '^[0-7]* [0-9a-f]* [1-3]' "$TMPDIR/entries" > "$TMPDIR/operation/conflicts" || rm "$TMPDIR/operation/conflicts"
    fi
    for name in ${OPERATION_FILES}; do [ ! -e .git/$name ] || cp -RP .git/$name "$TMPDIR/operation"; done
    operation=$EMPTY_TREE
    rmdir "$TMPDIR/operation" 2> /dev/null || operation=$(
      cd "$TMPDIR/operation"
      export GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$TMPDIR/operation.index"
      git ls-files -z --others | git update-index -z --add --stdin
      git write-tree
    )
    exclude=$(git hash-object -w --stdin < "$EXCLUDE")
    blob_of() { [ ! -s "$1" ] || git hash-object -w --stdin < "$1"; }
    printf '%s\\n' $staged $operation $exclude "$(blob_of "$TMPDIR/sparse")" "$(blob_of $STASH)" "$head" "$(git_of . symbolic-ref --quiet HEAD || :)" |
      cat - "$TMPDIR/refs" > "$TMPDIR/state"
  )`;

/** Most turns leave `.git` alone, so the last state is kept, under a checksum of the files that it was read from. */
const GIT_STATE = `${READ_GIT_STATE}
  : > "$TMPDIR/state"
  if [ -f .git/HEAD ]; then
    sum=$(cd .git; find HEAD index packed-refs refs/heads reftable info/exclude logs/refs/stash ${OPERATION_FILES} -type f -exec cksum {} + 2> /dev/null | cksum)
    if [ -f "$CHECKPOINTS/git-state" ] && { read -r known; [ "$known" = "$sum" ] && cat > "$TMPDIR/state"; } < "$CHECKPOINTS/git-state"
    then :
    else
      read_git_state
      [ ! -s "$TMPDIR/state" ] || { echo "$sum" | cat - "$TMPDIR/state" > "$DRAFT.state"; mv -f "$DRAFT.state" "$CHECKPOINTS/git-state"; }
    fi
  fi`;

/**
 * Only git's plumbing is used: `git add` would run `git status` in a nested repository, under that one's settings.
 * The index `files.index` is a cache of what each file held. It is copied, changed and renamed back.
 */
const FILES = `
  export GIT_INDEX_FILE="$DRAFT"
  copy_last_checkpoint
  : > "$TMPDIR/began"
  changed() { git diff-files -z --name-only --ignore-submodules=dirty "$@"; }
  list() {
    git ls-files -z --others --exclude-standard --exclude-from="$EXCLUDE" --exclude='!.gitignore' > "$TMPDIR/new" 2> "$TMPDIR/warnings" &
    changed > "$TMPDIR/paths" 2> /dev/null
    wait $!
    [ ! -s "$TMPDIR/new" ] || cat "$TMPDIR/new" >> "$TMPDIR/paths"
  }
  add() { git update-index -z --add --remove --replace --stdin 2>> "$TMPDIR/warnings"; }
  list
  wait $reading_state
  read -r staged < "$TMPDIR/state" || staged=$START_TREE
  # The files of these trees count even where they are ignored.
  for tree in $staged "$@"; do git diff-index --cached --diff-filter=D $tree; done > "$TMPDIR/absent"
  if [ -s "$TMPDIR/absent" ]; then
    sed -n 's/^:\\(1[02][0-7]*\\) 0* \\([0-9a-f]*\\) 0* D/\\1 \\2/p' "$TMPDIR/absent" | git update-index --index-info
    list
  fi
  : > "$TMPDIR/unreadable"
  # Git reads again each file that is as new as the index, as a clone's are, so the index gets the time of this scan.
  if [ ! -s "$TMPDIR/paths" ]; then [ ! -e "$GIT_INDEX_FILE" ] || touch -r "$TMPDIR/began" "$GIT_INDEX_FILE"
  # The first try fails on a file that cannot be read, and on those of a folder that has become a link or a repository.
  elif ! add < "$TMPDIR/paths"; then
    changed --diff-filter=D 2> /dev/null | git update-index -z --force-remove --stdin
    list
    xargs -0 sh -c 'for file; do
      if [ -h "$file" ] || [ -d "$file" ] || { [ -f "$file" ] && [ -r "$file" ]; }
      then printf "%s\\0" "$file"; else printf "%s\\0" "$file" >&3; fi
    done' sh < "$TMPDIR/paths" 3> "$TMPDIR/unreadable" | add || fail "$(cat "$TMPDIR/warnings")"
  fi
  files=$(git write-tree)
  mv -f "$GIT_INDEX_FILE" "$CHECKPOINTS/files.index"`;

/** Prints five lists: the tree of files, git's state, the submodules with their commits, the new paths, and what could not be read. */
const TAKE = `
  trap '[ ! -e "$DRAFT" ] || rm -f "$DRAFT"' EXIT
  [ -e "$GIT_WORK_TREE" ] || { printf '%s\\0\\0' $EMPTY_TREE; exit; }
  enter
  exact_bytes
  EXCLUDE=.git/info/exclude
  [ -f $EXCLUDE ] && [ -r $EXCLUDE ] || EXCLUDE=/dev/null
  ( ${GIT_STATE} ) &
  reading_state=$!
  ${FILES}
  printf '%s\\0' $files; end_list
  [ ! -s "$TMPDIR/state" ] || { cat "$TMPDIR/state"; printf '\\0'; }; end_list
  [ ! -e .gitmodules ] || git ls-tree -r -d -z $staged | sed -zn 's/^160000 [^\\t]*\\t//p' |
    xargs -0 sh -c 'for folder; do
      [ ! -d "$folder" ] || printf "%s\\0" "$folder" "$(git --git-dir="./$folder/.git" rev-parse --quiet --verify HEAD 2> /dev/null || echo -)"
    done' sh
  end_list
  [ -s "$TMPDIR/warnings" ] || [ -s "$TMPDIR/unreadable" ] || exit 0
  cat "$TMPDIR/new"; end_list
  cat "$TMPDIR/unreadable"
  sed -n "s,^warning: could not open directory '\\(.*\\)/'.*,\\1,p; s,^Ignoring path \\(.*[^/]\\)$,\\1,p" "$TMPDIR/warnings" | tr '\\n' '\\0'`;

const EMPTY_FOLDERS = `
  enter
  copy_last_checkpoint
  git ls-files -z --others --directory --exclude-standard 2> /dev/null | sed -z 's,^,./,' |
    xargs -0 -r sh -c 'find "$@" -maxdepth 4 -name .git -prune -o -type d -empty -print0 2> /dev/null || :' sh`;

/** `alsoPathsOf` are trees. Whatever is on the disk at one of their paths is copied, even if it is ignored. */
export async function takeCheckpoint(workTree: WorkTree, alsoPathsOf: string[] = []): Promise<Checkpoint> {
  const env = { EMPTY_TREE: emptyTree(workTree), START_TREE: workTree.record.tree };
  const output = await workTree.run(TAKE, { args: [...new Set(alsoPathsOf)], env });
  const [[files = ""] = [], [state] = [], gitlinks = [], added = [], unreadable = []] = listsIn(output);
  const folders = [...pairsIn(gitlinks)].map(([folder]) => folder);
  const submodules = [...pairsIn(gitlinks)].filter(([, commit]) => commit !== "-");
  // Git lists a nested repository as a folder.
  const repositories = added.filter((file) => file.endsWith("/")).map((folder) => folder.slice(0, -1));
  const count = repositories.length + unreadable.length;
  if (count > MAX_SKIPPED)
    throw failure(
      workTree.job.name,
      `Over ${MAX_SKIPPED} paths cannot be read, or are repositories of their own.`,
    );
  return {
    files,
    ...(count > 0 && { skipped: { repositories, unreadable } }),
    ...(folders.length > 0 && { folders }),
    ...(submodules.length > 0 && { submodules }),
    ...(state && { git: gitStateOf(state) }),
  };
}

/** Looking for these takes a scan of its own, which a turn's checkpoint is spared. */
export async function withEmptyFolders(workTree: WorkTree, checkpoint: Checkpoint): Promise<Checkpoint> {
  const [empty = []] = listsIn(await workTree.run(EMPTY_FOLDERS));
  return {
    ...checkpoint,
    folders: [
      ...(checkpoint.folders ?? []),
      ...empty.map((folder) => posix.normalize(folder).replace(/\/$/, "")),
    ],
  };
}

export function skippedBy({ skipped }: Checkpoint): string[] {
  return skipped ? [...skipped.repositories, ...skipped.unreadable] : [];
}

function gitStateOf(text: string): GitState {
  const [staged = "", operation = "", exclude = "", sparse, stash, head, branch, ...lines] = text
    .split("\n")
    .slice(0, -1);
  const refs: GitState["refs"] = Object.fromEntries(lines.map((line) => line.split(" ").reverse()));
  if (head && branch) refs[branch] = head;
  return {
    head: head || null,
    branch: branch || null,
    refs,
    staged,
    operation,
    exclude,
    ...(sparse && { sparse }),
    ...(stash && { stash }),
  };
}
