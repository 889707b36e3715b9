import { bytesOf } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";

/* The part of a checkpoint that comes from the checkout's `.git`: how it is read, and how it is put back. */

const MAX_BRANCHES = 200;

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
  sparse: string | null;
  /** The blob of `.git/logs/refs/stash`, which is git's list of stashes. */
  stash: string | null;
}

/** What git keeps in `.git` while a merge, a rebase or the like is open. */
const OPERATION_FILES =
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
export const GIT_STATE = `${READ_GIT_STATE}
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
 * Takes the branch and then, on each line, a ref and its commit. A ref with no commit is deleted. `sparse` and `stash`
 * are a blob, `none`, or `same`.
 */
const SET_GIT_STATE = `
  head=$1 staged=$2 operation=$3 exclude=$4 sparse=$5 stash=$6
  read -r branch
  cat > "$TMPDIR/refs"
  enter
  if ! git_of . rev-parse --git-dir > /dev/null 2>&1; then
    git_of . init --quiet --object-format=$HASH
    git_of . config remote.origin.url "$URL"
    git_of . config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
    [ ! -e "$GIT_DIR/shallow" ] || cp "$GIT_DIR/shallow" .git
  fi

  # A git folder with the checkout's refs and objects, but not its settings.
  mkdir -p "$TMPDIR/own" .git/info .git/logs/refs
  cp "$GIT_DIR/config" "$GIT_DIR/HEAD" "$TMPDIR/own"
  ln -s "$PWD/.git/refs" "$PWD/.git/packed-refs" "$PWD/.git/objects" "$PWD/.git/logs" "$TMPDIR/own"
  own() (unset GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES; GIT_DIR=$TMPDIR/own exec git "$@")
  lines_of() { case $1 in none | same) ;; *) git cat-file blob $1; esac; }
  stashed=$(lines_of $stash | cut -d ' ' -f 2 | grep -x '[0-9a-f]\\{40,64\\}' || :)
  { printf '%s\\n' $staged $head $stashed; sed -n 's/.* \\(.\\)/\\1/p' "$TMPDIR/refs"; } | missing_from own > "$TMPDIR/wanted"
  if [ -s "$TMPDIR/wanted" ]; then
    git rev-list --objects --no-object-names --ignore-missing --stdin --not $(git_of . rev-parse --quiet --verify HEAD || :) \\
      < "$TMPDIR/wanted" | missing_from own | git pack-objects -q --stdout | own index-pack --stdin > /dev/null
  fi

  put() { rm -f ".git/$1.restoring"; cat > ".git/$1.restoring"; mv -f ".git/$1.restoring" ".git/$1"; }
  git read-tree $operation
  (cd .git; rm -rf ${OPERATION_FILES})
  exact_bytes
  git checkout-index --all --prefix="$PWD/.git/" --force
  git cat-file blob $exclude | put info/exclude
  # Starting from the old index keeps what it knows of the files that stay, and which of them it skips.
  copy_index .git
  git read-tree --reset -i $staged 2> /dev/null || { rm -f "$GIT_INDEX_FILE"; git read-tree $staged; }
  [ ! -e .git/conflicts ] || { git update-index --index-info < .git/conflicts; rm .git/conflicts; }
  if [ $sparse != same ]; then
    git ls-files -t | sed -n 's/^S //p' | git update-index --no-skip-worktree --stdin
    lines_of $sparse | git update-index --skip-worktree --stdin
  fi
  put index < "$GIT_INDEX_FILE"
  while read -r ref commit; do
    rm -f ".git/$ref.lock"
    if [ -n "$commit" ]; then own update-ref --create-reflog -m acp-gateway "$ref" $commit; else own update-ref -d "$ref"; fi ||
      # The next fetch mends such a ref, as when an old one is in its way.
      [ "\${ref#refs/remotes/}" != "$ref" ]
  done < "$TMPDIR/refs"
  if [ $stash != same ]; then
    own update-ref -d refs/stash
    [ -z "$stashed" ] || ! own update-ref refs/stash $(echo "$stashed" | tail -n 1) || lines_of $stash | put logs/refs/stash
  fi
  if [ -n "$branch" ]; then echo "ref: $branch"; else echo $head; fi | put HEAD`;

export function gitStateOf(text: string): GitState {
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
    sparse: sparse || null,
    stash: stash || null,
  };
}

export async function setGitState(
  workTree: WorkTree,
  now: GitState | undefined,
  target: GitState,
): Promise<void> {
  const { head, branch, refs, staged, operation, exclude } = target;
  const removed = Object.keys(now?.refs ?? {}).filter((ref) => !(ref in refs));
  const moved = Object.entries(refs).filter(([ref, commit]) => now?.refs[ref] !== commit);
  const lines = [branch ?? "", ...removed, ...moved.map((pair) => pair.join(" "))];
  const blobOf = (key: "sparse" | "stash") => (now?.[key] === target[key] ? "same" : (target[key] ?? "none"));
  const { url = "" } = workTree;
  await workTree.run(SET_GIT_STATE, {
    args: [head ?? "", staged, operation, exclude, blobOf("sparse"), blobOf("stash")],
    env: { HASH: workTree.hash, URL: url, GIT_COMMITTER_NAME: "acp-gateway", GIT_COMMITTER_EMAIL: "" },
    input: bytesOf(`${lines.join("\n")}\n`),
  });
}
