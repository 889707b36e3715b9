import { isDeepStrictEqual } from "node:util";
import type { Records, Restoring } from "../records.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, skippedBy, takeCheckpoint } from "./checkpoint.ts";
import { excluding, keepIgnored } from "./ignored.ts";
import { prepareRestore, restore } from "./restore.ts";
import { takeBack } from "./take-back.ts";

/*
 * Each change that the gateway makes to a checkout's files is recorded before it begins. If a crash cuts it, whatever
 * comes next finishes it first.
 */

/** Takes the checkout from `now`, which has just been taken, to `restoring.to`. */
export async function startRestoring(
  tree: WorkTree,
  records: Records,
  now: Checkpoint,
  restoring: Restoring,
) {
  await prepareRestore(tree, now, restoring.to);
  await records.save("restoring", restoring);
  await restore(tree, now, restoring.to);
  await records.endRestoring(restoring);
}

export async function finishRestoring(tree: WorkTree, records: Records, restoring: Restoring): Promise<void> {
  const { from, to } = restoring;
  const now = await takeCheckpoint(tree, from ? [from.files, to.files] : [to.files]);
  const target = from ? await rest(tree, now, from, to) : await withoutLeftovers(tree, now, to);
  await startRestoring(tree, records, now, { ...restoring, from: now, to: target });
}

async function rest(tree: WorkTree, now: Checkpoint, from: Checkpoint, to: Checkpoint): Promise<Checkpoint> {
  const { target } = await takeBack(tree, now, [{ before: to, after: from, isWhole: true }]);
  // Git's state may be half changed.
  return { ...target, git: isDeepStrictEqual(from.git, to.git) ? now.git : to.git };
}

/** For the end of `verify`. What it made that no checkpoint can hold, such as a repository, is ignored from now on. */
async function withoutLeftovers(tree: WorkTree, now: Checkpoint, before: Checkpoint): Promise<Checkpoint> {
  const { target } = await takeBack(tree, now, [{ before, after: now }]);
  const known = new Set(skippedBy(before));
  const made = skippedBy(now).filter((file) => !known.has(file));
  return excluding(tree, await keepIgnored(tree, now, target), made);
}
