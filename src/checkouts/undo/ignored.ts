import { literalPattern } from "../../launch/git/config-file.ts";
import { bytesOf, differences, inputOf, listsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import type { Checkpoint } from "./checkpoint.ts";
import type { TakenBack } from "./take-back.ts";

const MAX_RULES_FOR_A_FOLDER = 1000;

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
  copy_last_checkpoint
  [ ! -f .git/info/exclude ] || cp .git/info/exclude "$GIT_DIR/info"
  git --no-optional-locks status -z --porcelain --no-renames --ignored=matching --untracked-files=all --ignore-submodules=all`;

const FILES_IN = `
  enter
  xargs -0 sh -c 'for folder; do git ls-files -z --others -- "$folder" | head -z -n ${MAX_RULES_FOR_A_FOLDER + 1}; printf "\\0"; done' sh`;

/** Those of the paths that were ignored at that checkpoint. A folder's path ends in a slash. */
export async function ignoredBy(
  workTree: WorkTree,
  { files, git }: Checkpoint,
  paths: string[],
): Promise<string[]> {
  if (paths.length === 0) return [];
  const args = [files, git?.staged ?? workTree.record.tree, git?.exclude ?? ""];
  // Without the dot, git would read a colon at the start of a name as an instruction.
  const input = inputOf(paths.map((file) => `./${file}`));
  const [ignored = [], tracked] = listsIn(await workTree.run(IGNORED_BY, { args, input }));
  const isTracked = new Set(tracked);
  return ignored.map((file) => file.slice(2)).filter((file) => !isTracked.has(file));
}

/**
 * An undo leaves ignored files on the disk. If it takes away the rule that ignored them, they would be pushed, so
 * this gives the target a rule of its own for each. `now` has just been taken.
 */
export async function keepIgnored(
  workTree: WorkTree,
  now: Checkpoint,
  { target, spared }: TakenBack,
): Promise<Checkpoint> {
  const [changed] = await differences(workTree, [now.files, target.files]);
  const losesRules = [...changed].some(([file, { from }]) => from && /(^|\/)\.gitignore$/.test(file));
  const [status = []] =
    losesRules || now.git?.exclude !== target.git?.exclude ? listsIn(await workTree.run(UNSEEN)) : [];
  const hidden = [...spared, ...status.filter((line) => line.startsWith("!! ")).map((line) => line.slice(3))];
  const stillIgnored = new Set(await ignoredBy(workTree, target, hidden));
  const exposed = [...new Set(hidden)].filter((file) => !stillIgnored.has(file));
  return excluding(workTree, target, await withSmallFoldersListed(workTree, exposed));
}

/** A rule for a whole folder would also hide the work that a later turn puts there. */
async function withSmallFoldersListed(workTree: WorkTree, paths: string[]): Promise<string[]> {
  const folders = paths.filter((file) => file.endsWith("/"));
  const lists = folders.length > 0 ? listsIn(await workTree.run(FILES_IN, { input: inputOf(folders) })) : [];
  const listed = folders.flatMap((folder, index) => {
    const files = lists[index] ?? [];
    return files.length > MAX_RULES_FOR_A_FOLDER ? folder : files;
  });
  return [...paths.filter((file) => !file.endsWith("/")), ...listed];
}

/** The checkpoint, with a line in `.git/info/exclude` for each of these paths. */
export async function excluding(
  workTree: WorkTree,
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
  return {
    ...checkpoint,
    git: { ...git, exclude: await workTree.line(script, { args: [git.exclude], input }) },
  };
}
