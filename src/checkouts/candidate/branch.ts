import type { Sent } from "../records.ts";
import type { WorkTree } from "../work-tree.ts";
import { merge, scratchCommit } from "./history.ts";

/** The branch that a push would go to. */
export interface Destination {
  name: string;
  /** What the checkout has sent there. */
  sent: Sent[];
  /** The last of those that is known to have arrived, or else the task's start, if it started on this branch. */
  lastSeen: string | null;
  /** The other branches whose commits a push may have brought along: the task's own ref, and the default branch. */
  upstreams: string[];
}

interface Work {
  files: string;
  parents: string[];
}

export type Joined =
  /** The work builds on the branch's tip. */
  | { type: "ahead" }
  | { type: "merged"; files: string }
  | { type: "conflict"; paths: string[] }
  /** Someone has forced a commit off the branch. A merge would bring back what they took away. */
  | { type: "rewritten" };

/**
 * Prints `rewritten`, or else the commits of the tip `$1` that the work lacks, the oldest first. The mirror's reflog
 * tells which commits have been forced off the branch.
 */
const COMPARE = `
  tip=$1 last=$2; shift 2
  git rev-list --topo-order --reverse $tip --not "$@" > "$TMPDIR/lacked"
  leads() { git merge-base --is-ancestor $1 $2 2> /dev/null; }
  holds_last() { for parent; do if leads $last $parent; then return; fi; done; false; }
  holds_dropped() {
    [ -f "$GIT_DIR/logs/refs/heads/$BRANCH" ] || return 1
    cut -d ' ' -f 1 "$GIT_DIR/logs/refs/heads/$BRANCH" |
      git rev-list --ignore-missing --stdin --not $tip $UPSTREAMS -- > "$TMPDIR/dropped"
    [ -s "$TMPDIR/dropped" ] && git rev-list "$@" --not $tip | grep -qFf "$TMPDIR/dropped"
  }
  if holds_dropped "$@"; then echo rewritten
  elif [ -n "$last" ] && ! leads $last $tip && { [ -s "$TMPDIR/lacked" ] || { leads $tip $last && holds_last "$@"; }; }
  then echo rewritten
  else cat "$TMPDIR/lacked"
  fi`;

const MERGE_BASES = 'commit=$1; shift; for name; do git merge-base $commit "$name" 2> /dev/null || :; done';

/**
 * The files that the branch gets: this work, and what others have added there.
 *
 * The work may lack the checkout's own earlier pushes, after a rebase, an amend or an undo. It then replaces them, where
 * a plain merge would bring them back. So the branch's history is gone through in order: what others added before each
 * push is merged, as is what that push had taken from upstream, and the rest of the push is passed over.
 */
export async function joinBranch(
  workTree: WorkTree,
  work: Work,
  tip: string,
  { name, sent, lastSeen, upstreams }: Destination,
): Promise<Joined> {
  const env = { BRANCH: name, UPSTREAMS: upstreams.join(" ") };
  const lacked = await workTree.line(COMPARE, { args: [tip, lastSeen ?? "", ...work.parents], env });
  if (lacked === "") return { type: "ahead" };
  if (lacked === "rewritten") return { type: "rewritten" };
  const own = new Map(sent.map((push) => [push.commit, push]));

  const steps: { commit: string; isReplaced?: true }[] = [];
  for (const { commit, onto } of lacked.split("\n").flatMap((each) => own.get(each) ?? [])) {
    const taken = (await workTree.line(MERGE_BASES, { args: [commit, ...upstreams] }))
      .split("\n")
      .filter(Boolean);
    if (onto && !own.has(onto)) steps.push({ commit: onto });
    steps.push(...[...new Set(taken)].map((each) => ({ commit: each })), { commit, isReplaced: true });
  }
  if (!own.has(tip)) steps.push({ commit: tip });

  let { files } = work;
  let joined = await scratchCommit(workTree, files, work.parents);
  for (const { commit, isReplaced } of steps) {
    if (!isReplaced) {
      const merged = await merge(workTree, joined, commit);
      if (merged.conflicts.length > 0) return { type: "conflict", paths: merged.conflicts };
      files = merged.files;
    }
    joined = await scratchCommit(workTree, files, [joined, commit]);
  }
  return { type: "merged", files };
}
