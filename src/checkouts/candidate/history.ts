import type { Commit } from "../../../client/checkouts.ts";
import { differences, type Edits, type Entry, edited, entryOf, listsIn, paced, pairsIn } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";

const MAX_COMMITS_LISTED = 1000;

/** Sets `target` to the commit of the task's ref, and `tip` to that of the branch, as the mirror has them. */
const REMOTE = `
  commit_of() { git rev-parse --quiet --verify "$1^{commit}"; }
  target=$(commit_of "refs/heads/$REF" || commit_of "refs/tags/$REF" || case $REF in refs/*) commit_of "$REF";; *) false;; esac || echo "$START")
  tip=$([ -z "$BRANCH" ] || commit_of "refs/heads/$BRANCH" || :)`;

/** Prints the target and the tip, then the published commits that the heads build on, then what the others change. */
const READ = `${REMOTE}
  printf '%s\\0' "\${target:--}" "\${tip:--}"; end_list
  [ $# != 0 ] || exit 0
  git rev-list --boundary "$@" --not --all $target > "$TMPDIR/commits"
  published=$(sed -n 's/^-//p' "$TMPDIR/commits"; for head; do grep -qx $head "$TMPDIR/commits" || echo $head; done)
  [ -z "$published" ] || printf '%s\\0' $(git merge-base --independent $published); end_list
  grep -v ^- "$TMPDIR/commits" | git diff-tree --stdin -r -c --raw --root -z --no-commit-id --no-renames --ignore-submodules=none`;

/**
 * Prints the commit, where its diff starts, and that one's tree; then the commits that the remote lacks. Its time is
 * fixed, so that the same work gives the same id in a review and in the push.
 */
const COMMIT = `
  tree=$1 target=$2 time=$3; shift 3
  if [ $# = 1 ] && [ $(git rev-parse $1^{tree}) = $tree ]; then commit=$1
  else
    [ $# = 0 ] || time=$({ echo $time; git log --no-walk --format=%ct "$@"; } | sort -n | tail -n 1)
    commit=$(GIT_AUTHOR_DATE="@$time +0000" GIT_COMMITTER_DATE="@$time +0000" git commit-tree $tree $(for parent; do echo "-p $parent"; done))
  fi
  base=$([ -z "$target" ] || git merge-base $target $commit || echo "$START")
  printf '%s\\0' $commit "\${base:--}" $([ -z "$base" ] || git rev-parse $base^{tree}); end_list
  git log -z --topo-order -${MAX_COMMITS_LISTED} --format='%H %an <%ae>%n%<(500,trunc)%s' $commit --not --all $target --`;

const MERGE = `
  git merge-tree --write-tree -z --name-only --no-messages --allow-unrelated-histories $1 $2 || [ $? = 1 ]`;

export interface History {
  /** The task's ref, as the remote has it now. Absent if the repository is empty. */
  target?: string;
  /** The branch that a push would go to, if the remote has it. */
  tip?: string;
  /** The newest commits that the checkout builds on and that the remote has. */
  published: string[];
  /** Each version of a file that one of the other commits brings in. */
  written: [path: string, entry: Entry][];
}

export interface Authorship {
  name: string;
  email: string;
  message: string;
  /** In milliseconds since 1970. */
  time: number;
}

interface Wish {
  files: string;
  parents: string[];
  /** The branch's commit, if that is to be merged in. */
  tip?: string;
  /** The parents whose conflicts the agent has resolved in `files`. */
  resolved?: string[];
  /** The task's ref, as the remote has it. */
  target?: string;
}

export interface Committed {
  commit: string;
  /** Where its diff starts: its merge base with the task's ref. */
  base: string | null;
  baseTree: string;
  /** The commits that the remote lacks. */
  commits: Commit[];
}

/** `heads` are what the next commit would have as its parents. */
export async function readHistory(workTree: WorkTree, heads: string[], branch = ""): Promise<History> {
  const env = { REF: workTree.record.ref, START: workTree.record.commit ?? "", BRANCH: branch };
  const [[target, tip] = [], published = [], changes = []] = listsIn(
    await workTree.run(READ, { args: heads, env }),
  );
  const written: History["written"] = [];
  for await (const [record, file] of paced(pairsIn(changes))) {
    // A colon and a mode for each parent, then the result's mode, and their ids in the same order.
    const parents = record.lastIndexOf(":") + 1;
    const fields = record.slice(parents).split(" ");
    written.push([file, entryOf(fields[parents], fields[2 * parents + 1])]);
  }
  return { target: orAbsent(target), tip: orAbsent(tip), published, written };
}

/**
 * A commit that has these files and leads to all of the parents: one of them, if one will do. A rebase drops merge
 * commits, so a merge holds only what its parents have, and the rest is an ordinary commit on top of it.
 */
export async function commitOf(workTree: WorkTree, wish: Wish, author: Authorship): Promise<Committed> {
  const { files, tip, resolved = [] } = wish;
  const parents = await independent(workTree, tip ? [tip, ...wish.parents] : wish.parents);
  const ownFirst = [...parents.filter((id) => id !== tip), ...parents.filter((id) => id === tip)];
  const merged =
    parents.length > 1
      ? await mergeAll(workTree, ownFirst, new Map(resolved.map((id) => [id, files])))
      : files;
  if (merged === files) return oneCommit(workTree, { ...wish, parents }, author);
  const message = `Merge ${parents.map((id) => id.slice(0, 7)).join(" and ")}`;
  const { commit } = await oneCommit(workTree, { files: merged, parents }, { ...author, message });
  return oneCommit(workTree, { ...wish, parents: [commit] }, author);
}

/** The files of these commits, merged. In a conflict the earlier wins, unless `resolutions` has a tree for the later. */
export async function mergeAll(
  workTree: WorkTree,
  commits: string[],
  resolutions?: Map<string, string>,
): Promise<string> {
  let [joined = workTree.emptyTree, ...others] = commits;
  let files = joined;
  for (const other of others) {
    const merged = await merge(workTree, joined, other);
    const [changed] = await differences(workTree, [merged.files, resolutions?.get(other) ?? joined]);
    const resolved: Edits = new Map();
    for (const file of merged.conflicts) if (changed.has(file)) resolved.set(file, changed.get(file)?.to);
    files = await edited(workTree, merged.files, resolved);
    joined = await scratchCommit(workTree, files, [joined, other]);
  }
  return files;
}

/** Those to which none of the others leads, in their order. */
async function independent(workTree: WorkTree, commits: string[]): Promise<string[]> {
  if (commits.length < 2) return commits;
  const kept = await workTree.line('git merge-base --independent "$@"', { args: commits });
  return [...new Set(commits)].filter((commit) => kept.includes(commit));
}

async function oneCommit(
  workTree: WorkTree,
  { files, parents, target = "" }: Wish,
  author: Authorship,
): Promise<Committed> {
  const args = [files, target, String(Math.floor(author.time / 1000)), ...parents];
  const env = { ...identityVariables(author), START: workTree.record.commit ?? "" };
  const output = await workTree.run(COMMIT, { args, env, input: `${author.message.trim()}\n` });
  const [[commit = "", base, baseTree = workTree.emptyTree] = [], log = []] = listsIn(output);
  const commits = log.map((record) => {
    const [, id = "", by = "", subject = ""] =
      /^(\w+) ([^\n]*)\n(.*)$/s.exec(Buffer.from(record, "latin1").toString()) ?? [];
    return { id, subject: subject.trimEnd(), author: by };
  });
  return { commit, base: orAbsent(base) ?? null, baseTree, commits };
}

/** A commit for the gateway's own use, which is never pushed. */
export function scratchCommit(workTree: WorkTree, files: string, parents: string[]): Promise<string> {
  const env = identityVariables({ name: "acp-gateway", email: "" });
  const args = [files, ...parents.flatMap((parent) => ["-p", parent])];
  return workTree.line('git commit-tree -m acp-gateway "$@"', { args, env });
}

/** The files of two commits, merged. Those in conflict hold git's markers. */
export async function merge(workTree: WorkTree, ours: string, theirs: string) {
  const [[files = "", ...conflicts] = []] = listsIn(await workTree.run(MERGE, { args: [ours, theirs] }));
  return { files, conflicts };
}

function identityVariables({ name, email }: Pick<Authorship, "name" | "email">): Record<string, string> {
  return {
    GIT_AUTHOR_NAME: name,
    GIT_AUTHOR_EMAIL: email,
    GIT_COMMITTER_NAME: name,
    GIT_COMMITTER_EMAIL: email,
  };
}

const orAbsent = (id: string | undefined) => (id === "-" ? undefined : id);
