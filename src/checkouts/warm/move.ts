import { rm } from "node:fs/promises";
import path from "node:path";
import type { Repository } from "../../config/repository-schema.ts";
import { type AfterSetup, changesOfSetup } from "../candidate/setup.ts";
import type { Start } from "../remote/mirror.ts";
import { shortName } from "../repositories.ts";
import { type Differences, differences, inputOf, isGitlink, paced, shown } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { inputMatcher } from "./inputs.ts";

/* Brings a checkout that no session has used to the state that a new clone of another commit would have. */

/** What it takes to bring a checkout to another commit: git alone, `setup` too, or a new clone. */
export type Effort = "git" | "setup" | "clone";

/** These say how files that have not changed are written, or where they come from. */
const SHAPES_THE_CLONE = /(^|\/)\.git(attributes|modules)$|^\.lfsconfig$/;

/** `own` is git on the checkout's refs, objects and index, without its settings and hooks. */
const OWN_GIT = `
  enter
  OWN=$TMPDIR/own
  mkdir -p "$OWN" .git/info .git/logs
  cp "$GIT_DIR/config" .git/HEAD "$OWN"
  for name in refs packed-refs objects logs info shallow; do ln -s "$PWD/.git/$name" "$OWN"; done
  git_of . config --get-regexp '^core[.](filemode|symlinks|ignorecase)$' |
    while read -r key value; do git config --file "$OWN/config" "$key" "$value"; done
  own() (
    unset GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES
    GIT_DIR=$OWN GIT_INDEX_FILE=$PWD/.git/index GIT_ALLOW_PROTOCOL=file exec git "$@"
  )`;

const FETCH = `${OWN_GIT}
  printf '[safe]\\ndirectory = *\\n' > "$HOME/.gitconfig"
  own fetch --quiet --prune --no-tags --no-write-fetch-head --no-auto-gc --no-recurse-submodules -- "$1" \\
    '+refs/heads/*:refs/remotes/origin/*' '+refs/tags/*:refs/tags/*' $2`;

/** Prints `blocked`, and changes nothing, if a file of `setup`'s is in the way and `force` is empty. */
const SWITCH = `${OWN_GIT}
  ref=$1 commit=$2 force=$3
  first=$(own symbolic-ref HEAD)
  if own show-ref --quiet --verify "refs/remotes/origin/$ref"; then set -- -B "$ref"; else set -- --detach; fi
  if [ -z "$force" ]; then own checkout --quiet --no-overwrite-ignore "$@" $commit || { echo blocked; exit; }
  else
    # Once under each commit's rules on what is ignored.
    own clean -ffdq
    own checkout --quiet --force "$@" $commit
    own clean -ffdq
  fi
  cp "$OWN/HEAD" .git/HEAD
  # A clone has the default branch too.
  [ "$first" = "refs/heads/$ref" ] || own update-ref "$first" "refs/remotes/origin/\${first#refs/heads/}"
  if [ $1 = -B ]; then
    git config --file .git/config "branch.$ref.remote" origin
    git config --file .git/config "branch.$ref.merge" "refs/heads/$ref"
  fi`;

const FILTERS = `
  git read-tree $1
  git check-attr -z --cached --stdin filter > "$TMPDIR/filters"
  tr '\\0' '\\n' < "$TMPDIR/filters" | sed -n '3~3p' | grep -v -m 1 -x -e unspecified -e unset || :`;

/** Gives the checkout the mirror's branches and tags, and this commit, which none of them need lead to. */
export async function fetchInto(workTree: WorkTree, commit: string | null): Promise<void> {
  await workTree.run(FETCH, { args: [workTree.mirrors[0] ?? "", commit ?? ""], isSlow: true });
}

export async function planMove(
  workTree: WorkTree,
  { setupInputs }: Repository,
  to: Start,
): Promise<{ effort: Effort; changed: Differences }> {
  const { record } = workTree;
  const [[changed], setup] = await Promise.all([
    differences(workTree, [record.tree, to.tree]),
    workTree.records.get("after setup"),
  ]);
  const plan = (effort: Effort) => ({ effort, changed });
  if (record.commit === null || to.commit === null) return plan("clone");
  if ([...changed.keys()].some((file) => SHAPES_THE_CLONE.test(file))) return plan("clone");
  if (!setup) return plan("git");
  if (hasUsedGit(workTree, setup)) return plan("clone");
  const isInput = inputMatcher(setupInputs);
  const bySetup = await changesOfSetup(workTree, setup);
  for await (const [file, entry] of paced(changed)) {
    // Whatever `setupInputs` says, only `setup` can redo its own change, or fill a submodule.
    if (isInput(shown(file)) || bySetup.has(file) || isGitlink(entry.from) || isGitlink(entry.to))
      return plan("setup");
  }
  return plan((await hasFilter(workTree, to, changed)) ? "setup" : "git");
}

/**
 * With `discards`, all that `setup` changed or made goes, but for ignored files. Without it that stays, and the answer
 * is false if some of it is in the way.
 */
export async function switchTo(
  workTree: WorkTree,
  { ref, commit }: Start,
  changed: Differences,
  { discards }: { discards: boolean },
): Promise<boolean> {
  const args = [shortName(ref), commit ?? "", discards ? "yes" : ""];
  if ((await workTree.line(SWITCH, { args, isSlow: true })) === "blocked") return false;
  // A checkpoint keeps each file that this index has, also one that is now ignored.
  if ([...changed].some(([file, { to }]) => path.basename(file) === ".gitignore" || (discards && !to)))
    await rm(path.join(workTree.checkpoints, "files.index"), { force: true });
  return true;
}

/** Whether `setup` has committed, staged, stashed or the like, which a move would not take back. */
function hasUsedGit({ record, emptyTree }: WorkTree, { git }: AfterSetup): boolean {
  if (!git || git.sparse || git.stash || git.operation !== emptyTree) return true;
  const isOnItsBranch = git.branch === `refs/heads/${record.ref}` && Object.keys(git.refs).length === 1;
  return !isOnItsBranch || git.head !== record.commit || git.staged !== record.tree;
}

/** Such as Git LFS. The gateway writes the pointer, and `setup` may fetch the content. */
async function hasFilter(workTree: WorkTree, to: Start, changed: Differences): Promise<boolean> {
  if (changed.size === 0) return false;
  return (await workTree.line(FILTERS, { args: [to.tree], input: inputOf(changed.keys()) })) !== "";
}
