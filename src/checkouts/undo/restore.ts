import { lstat } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { ignore } from "../../async/waiting.ts";
import { differences, inputOf, isFile, paced, pathOnDisk } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { setGitState } from "./git-state.ts";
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

/** Writes the files that `restore` will need. It changes nothing in the checkout. */
export async function prepareRestore(workTree: WorkTree, now: Checkpoint, target: Checkpoint): Promise<void> {
  if (now.files === target.files) return;
  const [changed] = await differences(workTree, [now.files, target.files]);
  const isSensitive = workTree.sensitiveMatcher();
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
