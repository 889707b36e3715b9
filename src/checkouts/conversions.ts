import { differences, type Edits, inputOf, isFile, isGitlink } from "./trees.ts";
import type { WorkTree } from "./work-tree.ts";

/*
 * A file on the disk and the same file in a commit can differ, as in their line ends. Checkpoints hold the first form,
 * and a push the second.
 */

/** Takes over those of the checkout's settings that say how a file is added or written, and that name no program. */
export const CHECKOUTS_SETTINGS = `
  enter
  [ ! -f .git/info/attributes ] || cp .git/info/attributes "$GIT_DIR/info"
  git_of . config --get-regexp '^core[.](autocrlf|eol|filemode|symlinks|attributesfile)$' 2> /dev/null |
    while read -r key value; do git config "$key" "\${value:-true}"; done`;

const ADD = `${CHECKOUTS_SETTINGS}
  git read-tree $1
  git update-index -z --add --remove --replace --stdin
  git write-tree`;

const CHECK_OUT = `${CHECKOUTS_SETTINGS}
  cat > "$TMPDIR/paths"
  git read-tree $1
  git checkout-index -z --stdin --prefix="$TMPDIR/files/" < "$TMPDIR/paths"
  exact_bytes
  cd "$TMPDIR/files"
  export GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$TMPDIR/exact"
  git update-index -z --add --stdin < "$TMPDIR/paths"
  git write-tree`;

/** The tree `start`, with these files as `git add` would take them from the disk. */
export async function withAdded(workTree: WorkTree, start: string, files: string[]): Promise<string> {
  return files.length === 0 ? start : workTree.line(ADD, { args: [start], input: inputOf(files) });
}

/** The bytes that `git checkout` would put on the disk, to go from one committed tree to another. */
export async function checkoutEdits(workTree: WorkTree, from: string, to: string): Promise<Edits> {
  const [changed] = await differences(workTree, [from, to]);
  const edits: Edits = new Map();
  for (const [file, entry] of changed) if (!isGitlink(entry.to)) edits.set(file, entry.to);
  const files = [...edits.keys()].filter((file) => isFile(edits.get(file)));
  if (files.length === 0) return edits;
  const written = await workTree.line(CHECK_OUT, { args: [to], input: inputOf(files) });
  const [exact] = await differences(workTree, [workTree.emptyTree, written]);
  for (const [file, entry] of exact) edits.set(file, entry.to);
  return edits;
}
