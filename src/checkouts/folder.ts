import { constants, existsSync } from "node:fs";
import { mkdir, open, realpath, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { ignore } from "../async/waiting.ts";
import { pinned } from "../environments/host.ts";
import { removeTree } from "../environments/run.ts";
import { isRefusal, messageOf, Refusal } from "../rpc/errors.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import { removeHome } from "./home.ts";
import { unwantedMarker } from "./places.ts";
import { shortName } from "./repositories.ts";
import type { Script, WorkTree } from "./work-tree.ts";

/* A checkout's folder, from its clone to its removal. */

/** Makes the folder that holds a workspace's checkouts. It ignores itself, since a workspace may be a repository. */
const MAKE_PARENT = `
  parent=\${GIT_WORK_TREE%/*}
  [ ! -L "$parent" ] || fail "$parent is a link. Remove it."
  mkdir -p "$parent"
  [ -e "$parent/.gitignore" ] || echo '*' > "$parent/.gitignore"
  : > "$UNWANTED"`;

const CLONE = `${MAKE_PARENT}
  mirror=$1 url=$2 ref=$3 commit=$4 folder=$GIT_WORK_TREE
  unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_ALLOW_PROTOCOL GIT_LITERAL_PATHSPECS
  # A volume's files may have another owner.
  printf '[safe]\\ndirectory = *\\n' > "$HOME/.gitconfig"
  clone() { git clone --quiet --no-hardlinks --no-checkout -- "$mirror" "$folder"; }
  # The second try is for a file of the mirror that a fetch has renamed meanwhile.
  clone || clone
  cd "$folder"
  git config remote.origin.url "$url"
  [ -z "$IGNORED" ] || { mkdir -p .git/info; echo "$IGNORED" >> .git/info/exclude; }
  if [ -z "$commit" ]; then git symbolic-ref HEAD "refs/heads/$ref"; git read-tree --empty
  elif git show-ref --quiet --verify "refs/remotes/origin/$ref"; then
    git checkout --progress -B "$ref" "$commit"
    git branch --quiet --set-upstream-to="refs/remotes/origin/$ref"
  else git checkout --progress --detach "$commit"
  fi
  # This index spares the first checkpoint from reading every file, if it names their exact bytes and no submodule.
  [ -e .gitmodules ] || git grep --cached -q -E 'crlf|ident|encoding' -- .gitattributes '*/.gitattributes' ||
    cp -p .git/index "$CHECKPOINTS/files.index"`;

// The second try is for objects that have been packed meanwhile.
const COPY = `${MAKE_PARENT}
  cp -RPp "$1/." "$GIT_WORK_TREE"
  [ ! -e "$2/files.index" ] || cp -p "$2/files.index" "$CHECKPOINTS"
  [ ! -e "$2/objects" ] || cp -RPp "$2/objects" "$CHECKPOINTS" || cp -RPpf "$2/objects" "$CHECKPOINTS"`;

// Some tools, such as Go, leave folders that cannot be written.
const REMOVE = `
  set -- "$GIT_WORK_TREE" "$GIT_WORK_TREE.restoring"
  rm -rf -- "$@" || { chmod -R u+rwx -- "$1"; rm -rf -- "$@"; }`;

// A file that goes while du(1) counts makes it fail, though it prints its total.
const MEASURE = `du -skc "$GIT_OBJECT_DIRECTORY" "$GIT_WORK_TREE" "$CHECKPOINTS" "$@" || :`;

type OnStderr = Script["onStderr"];

/** `ignored` has more patterns for the checkout's `.git/info/exclude`. */
export async function cloneInto(
  workTree: WorkTree,
  { url, ignored }: { url: string; ignored: string },
  onStderr: OnStderr,
) {
  const { ref, commit } = workTree.record;
  const args = [workTree.mirrors[0] ?? "", url, shortName(ref), commit ?? ""];
  await fill(workTree, CLONE, { args, env: { IGNORED: ignored }, onStderr });
}

/** With the ignored files, the agent's `.git` and the checkpoints. */
export async function copyInto(workTree: WorkTree, source: WorkTree, onStderr: OnStderr): Promise<void> {
  await fill(workTree, COPY, {
    args: [source.folder, source.checkpoints],
    read: [source.checkpoints],
    onStderr,
  });
}

/** Never fails: on a full disk, a checkout can still be removed with no marker. */
export function markUnwanted(record: CheckoutRecord): Promise<void> {
  return writeFile(unwantedMarker(record), "", { flag: "wx" }).catch(ignore);
}

export function removeMarker(record: CheckoutRecord): Promise<void> {
  return rm(unwantedMarker(record), { force: true });
}

export async function removeFolders(workTree: WorkTree): Promise<void> {
  await workTree.run(REMOVE).catch(async (error: unknown) => {
    if (!isRefusal(error, "storage_failed")) throw error;
    // A confined script needs a few new files. What only it can remove goes once there is room for those.
    await removeTree(workTree.checkpoints);
    await removeUnconfined(workTree.folder).catch(() => workTree.run(REMOVE));
  });
  await removeHome(workTree);
  await removeTree(workTree.checkpoints);
  await removeMarker(workTree.record);
}

export function notYetRemoved(): Refusal {
  const message =
    "The session is deleted, but its files are not yet. The gateway keeps trying, and its log says why.";
  return new Refusal("checkout_failed", message);
}

/** It makes no file, and follows no link that an agent has laid on the way. */
async function removeUnconfined(folder: string): Promise<void> {
  const parent = path.dirname(folder);
  await using handle = await open(parent, constants.O_RDONLY | constants.O_DIRECTORY);
  const held = pinned(handle, parent);
  if ((await realpath(held)) !== parent) throw new Error(`${parent} has been replaced by a link.`);
  for (const ending of ["", ".restoring"]) await removeTree(path.join(held, path.basename(folder) + ending));
}

/** In bytes: all that it takes on the disk with its home, and the part of that in the checkpoints' objects. */
export async function sizeOnDisk(workTree: WorkTree): Promise<{ total: number; objects: number }> {
  const homes = [workTree.home].filter(existsSync);
  const sizes = (await workTree.line(MEASURE, { args: homes, read: homes }))
    .split("\n")
    .map((line) => 1024 * (Number.parseInt(line, 10) || 0));
  return { total: sizes.at(-1) ?? 0, objects: sizes[0] ?? 0 };
}

async function fill(workTree: WorkTree, script: string, options: Script): Promise<void> {
  await mkdir(workTree.checkpoints, { recursive: true }).catch((error: unknown) => {
    throw workTree.failure(messageOf(error));
  });
  await workTree.run(script, {
    ...options,
    env: { ...options.env, UNWANTED: unwantedMarker(workTree.record) },
    isSlow: true,
  });
}
