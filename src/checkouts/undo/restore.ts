import { lstat } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { ignore } from "../../rpc/waiting.ts";
import { bytesOf, differences, inputOf, isFile, paced, pathOnDisk, sensitiveIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, type GitState, OPERATION_FILES } from "./checkpoint.ts";
import { restoreSubmodules } from "./submodules.ts";

/*
 * The new files are first written beside the checkout, and then renamed into it. So a full disk stops the work before
 * it has changed anything, and after a crash each file is wholly old or wholly new.
 */

/** Takes the paths of the files that only their owner may read. */
const PREPARE = `
  [ ! -h "\${GIT_WORK_TREE%/*}" ] || fail "\${GIT_WORK_TREE%/*} is a link. Remove it."
  mkdir -p "$GIT_WORK_TREE"
  enter
  exact_bytes
  new=$GIT_WORK_TREE.restoring
  rm -rf "$new"
  mkdir "$new"
  git read-tree $2
  git diff-tree -r -z --name-only --diff-filter=d $1 $2 | git checkout-index -z --stdin --prefix="$new/" ||
    # Git does not say that the disk is full. This write does.
    { head -c 65536 /dev/zero > "$new/.room" || :; rm -rf "$new"; exit 1; }
  cd "$new"
  xargs -0 -r chmod go-rwx --`;

const MOVE_FILES = `
  enter
  exact_bytes
  new=$GIT_WORK_TREE.restoring
  # This only looks. It fails if one of the files has changed since it was copied.
  copy_last_checkpoint
  git read-tree --dry-run -m -u $1 $2 || fail "Something is still changing the files. Stop that, and try again."
  git diff-tree -r -z --name-only --diff-filter=D $1 $2 > "$TMPDIR/removed"
  if [ -s "$TMPDIR/removed" ]; then
    xargs -0 rm -f -- < "$TMPDIR/removed"
    xargs -0 sh -c 'for file; do case $file in */*) printf "%s\\0" "\${file%/*}"; esac; done' sh < "$TMPDIR/removed" |
      sort -zur | xargs -0 rmdir -p -- 2> /dev/null || :
  fi
  cd "$new"
  # One mv(1) for each folder. Where a folder stands in a file's place, it is empty by now.
  find . -type d -exec sh -ec 'for folder; do
    for file in "$folder"/* "$folder"/.[!.]* "$folder"/..?*; do
      [ -h "$file" ] || [ -f "$file" ] || continue
      old=$GIT_WORK_TREE/$file
      [ -h "$old" ] || [ ! -d "$old" ] || find "$old" -depth -type d -delete
      printf "%s\\0" "$file"
    done > "$TMPDIR/moved"
    [ -d "$GIT_WORK_TREE/$folder" ] || mkdir "$GIT_WORK_TREE/$folder"
    [ ! -s "$TMPDIR/moved" ] || xargs -0 sh -c "exec mv -f \\"\\$@\\" \\"\\$0\\"" "$GIT_WORK_TREE/$folder/" < "$TMPDIR/moved"
  done' sh {} + || fail "Some files could not be replaced. Mend that, and try again."
  cd /
  rm -rf "$new"`;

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

/** Writes the files that `restore` will need. It changes nothing in the checkout. */
export async function prepareRestore(workTree: WorkTree, now: Checkpoint, target: Checkpoint): Promise<void> {
  if (now.files === target.files) return;
  const [changed] = await differences(workTree, [now.files, target.files]);
  const isSensitive = sensitiveIn(workTree);
  const closed: string[] = [];
  // Git keeps no permissions. A file stays as private as the one that it replaces, and a sensitive one starts so.
  for await (const [file, { from, to }] of paced(changed)) {
    const stats = isFile(from) ? await lstat(pathOnDisk(workTree, file)).catch(ignore) : undefined;
    if (isFile(to) && (stats ? (stats.mode & 0o077) === 0 : isSensitive(file))) closed.push(file);
  }
  await workTree.run(PREPARE, { args: [now.files, target.files], input: inputOf(closed) });
}

/** Takes the checkout from the checkpoint that has just been taken to another. */
export async function restore(workTree: WorkTree, now: Checkpoint, target: Checkpoint): Promise<void> {
  if (now.files !== target.files) await workTree.run(MOVE_FILES, { args: [now.files, target.files] });
  // Where a file has taken a folder's place, that stays.
  if (target.folders?.length)
    await workTree.run("enter; xargs -0 mkdir -p -- || :", { input: inputOf(target.folders) });
  await restoreSubmodules(workTree, now, target);
  if (target.git && !isDeepStrictEqual(now.git, target.git)) await setGitState(workTree, now.git, target.git);
}

async function setGitState(workTree: WorkTree, now: GitState | undefined, target: GitState): Promise<void> {
  const { head, branch, refs, staged, operation, exclude } = target;
  const removed = Object.keys(now?.refs ?? {}).filter((ref) => !(ref in refs));
  const moved = Object.entries(refs).filter(([ref, commit]) => now?.refs[ref] !== commit);
  const lines = [branch ?? "", ...removed, ...moved.map((pair) => pair.join(" "))];
  const blobOf = (key: "sparse" | "stash") => (now?.[key] === target[key] ? "same" : (target[key] ?? "none"));
  const url = workTree.context.config.repositories[workTree.record.repository]?.url ?? "";
  await workTree.run(SET_GIT_STATE, {
    args: [head ?? "", staged, operation, exclude, blobOf("sparse"), blobOf("stash")],
    env: { HASH: workTree.hash, URL: url, GIT_COMMITTER_NAME: "acp-gateway", GIT_COMMITTER_EMAIL: "" },
    input: bytesOf(`${lines.join("\n")}\n`),
  });
}
