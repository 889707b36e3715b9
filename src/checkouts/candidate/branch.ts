import type { Sent } from "../records.ts";
import type { WorkTree } from "../work-tree.ts";
import { merge, scratchCommit } from "./history.ts";

interface Work {
  files: string;
  parents: string[];
}

interface Joined {
  files: string;
  /** If there are any, `files` is the work alone. */
  conflicts: string[];
}

/**
 * The files that the branch gets: this work, and what others have added there. Undefined if the work builds on its tip.
 *
 * The work may lack the checkout's own earlier pushes, after a rebase, an amend or an undo. It then replaces them, where
 * a plain merge would bring them back. So the branch's history is gone through in order: what others added before each
 * push is merged, as is what that push had taken from the task's ref, and the rest of the push is passed over.
 */
export async function joinBranch(
  tree: WorkTree,
  work: Work,
  { tip, target, sent }: { tip: string; target?: string; sent: Sent[] },
): Promise<Joined | undefined> {
  const listing = await tree.line('tip=$1; shift; git rev-list --topo-order --reverse $tip --not "$@"', {
    args: [tip, ...work.parents],
  });
  if (listing === "") return undefined;
  const byCommit = new Map(sent.map((push) => [push.commit, push]));
  const pushes = listing.split("\n").flatMap((commit) => byCommit.get(commit) ?? []);

  const steps: { commit: string; isReplaced?: true }[] = [];
  for (const { commit, onto } of pushes) {
    const taken = target && (await tree.line("git merge-base $1 $2 || :", { args: [commit, target] }));
    if (onto && !byCommit.has(onto)) steps.push({ commit: onto });
    if (taken) steps.push({ commit: taken });
    steps.push({ commit, isReplaced: true });
  }
  if (!byCommit.has(tip)) steps.push({ commit: tip });

  let { files } = work;
  let joined = await scratchCommit(tree, files, work.parents);
  for (const { commit, isReplaced } of steps) {
    if (!isReplaced) {
      const merged = await merge(tree, joined, commit);
      if (merged.conflicts.length > 0) return { files: work.files, conflicts: merged.conflicts };
      files = merged.files;
    }
    joined = await scratchCommit(tree, files, [joined, commit]);
  }
  return { files, conflicts: [] };
}
