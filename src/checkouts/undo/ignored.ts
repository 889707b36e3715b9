import { literalPattern } from "../../launch/git/config-file.ts";
import { bytesOf, differences, inputOf, listsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Checkpoint } from "./checkpoint.ts";

/** Prints those of the paths on stdin that the rules in the tree `$1` and the blob `$3` ignore, unless `$2` tracks them. */
const IGNORED_BY = `
  mkdir "$TMPDIR/rules"
  cd "$TMPDIR/rules"
  export GIT_WORK_TREE="$PWD" GIT_LITERAL_PATHSPECS=0
  exact_bytes
  git read-tree $1
  git ls-files -z ':(glob)**/.gitignore' | git checkout-index -z --stdin
  [ -z "$3" ] || git cat-file blob $3 > "$GIT_DIR/info/exclude"
  git read-tree $2
  git check-ignore -z --no-index --stdin || [ $? = 1 ]
  end_list
  git ls-files -z --cached --ignored --exclude-standard`;

/** Prints what the last checkpoint did not look at. A folder stands for its files only if a rule names the folder. */
const UNSEEN = `
  enter
  exact_bytes
  [ ! -e "$CHECKPOINTS/files.index" ] || cp -p "$CHECKPOINTS/files.index" "$GIT_INDEX_FILE"
  [ ! -f .git/info/exclude ] || cp .git/info/exclude "$GIT_DIR/info"
  git --no-optional-locks status -z --porcelain --no-renames --ignored=matching --untracked-files=all --ignore-submodules=all`;

/** Those of the paths that were ignored at that checkpoint. A folder's path ends in a slash. */
export async function ignoredBy(
  tree: WorkTree,
  { files, git }: Checkpoint,
  paths: string[],
): Promise<string[]> {
  if (paths.length === 0) return [];
  const args = [files, git?.staged ?? tree.record.tree, git?.exclude ?? ""];
  // Without the dot, git would read a colon at the start of a name as an instruction.
  const input = inputOf(paths.map((file) => `./${file}`));
  const [ignored = [], tracked] = listsIn(await tree.run(IGNORED_BY, { args, input }));
  const isTracked = new Set(tracked);
  return ignored.map((file) => file.slice(2)).filter((file) => !isTracked.has(file));
}

/**
 * An undo leaves ignored files on the disk. If it takes away the rule that ignored them, they would be pushed, so
 * this gives the target a rule of its own for each. `now` has just been taken.
 */
export async function keepIgnored(tree: WorkTree, now: Checkpoint, target: Checkpoint): Promise<Checkpoint> {
  const [changed] = await differences(tree, [now.files, target.files]);
  const losesRules = [...changed].some(([file, { from }]) => from && /(^|\/)\.gitignore$/.test(file));
  if (!losesRules && now.git?.exclude === target.git?.exclude) return target;
  const [status = []] = listsIn(await tree.run(UNSEEN));
  const unseen = status.filter((line) => line.startsWith("!! ")).map((line) => line.slice(3));
  const stillIgnored = new Set(await ignoredBy(tree, target, unseen));
  return excluding(
    tree,
    target,
    unseen.filter((file) => !stillIgnored.has(file)),
  );
}

/** The checkpoint, with a line in `.git/info/exclude` for each of these paths. */
export async function excluding(
  tree: WorkTree,
  checkpoint: Checkpoint,
  paths: string[],
): Promise<Checkpoint> {
  const { git } = checkpoint;
  if (!git || paths.length === 0) return checkpoint;
  const lines = paths.map((file) => `/${literalPattern(file).replace(/[\r\n]/g, "?")}\n`);
  const input = bytesOf(
    `\n# acp-gateway keeps these out of a push. To push one, remove its line.\n${lines.join("")}`,
  );
  const script = "{ git cat-file blob $1; cat; } | git hash-object -w --stdin";
  return { ...checkpoint, git: { ...git, exclude: await tree.line(script, { args: [git.exclude], input }) } };
}
