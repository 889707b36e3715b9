import { isDeepStrictEqual } from "node:util";
import { scratchCommit } from "../candidate/history.ts";
import type { Restoring } from "../records.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, skippedBy, takeCheckpoint } from "./checkpoint.ts";
import { excluding, keepIgnored } from "./ignored.ts";
import { prepareRestore, restore } from "./restore.ts";
import { takeBack } from "./take-back.ts";

/*
 * Each change that the gateway makes to a checkout's files is recorded before it begins. If a crash cuts it, whatever
 * comes next finishes it first.
 */

/** The files as `verify` left them. Nothing tells its changes from those that a person made on the disk meanwhile. */
const AFTER_VERIFY = "refs/acp-gateway/after-verify";

/** Takes the checkout from `now`, which has just been taken, to `restoring.to`. */
export async function startRestoring(workTree: WorkTree, now: Checkpoint, restoring: Restoring) {
  await prepareRestore(workTree, now, restoring.to);
  await workTree.records.save("restoring", restoring);
  await restore(workTree, now, restoring.to);
  await workTree.records.endRestoring(restoring);
}

export async function finishRestoring(workTree: WorkTree, restoring: Restoring): Promise<void> {
  const { from, to, laidOut = to } = restoring;
  const now = await takeCheckpoint(workTree, [(from ?? laidOut).files, to.files]);
  const target = from
    ? await rest(workTree, now, from, to)
    : await withoutLeftovers(workTree, now, laidOut, to);
  await startRestoring(workTree, now, { ...restoring, from: now, to: target });
}

/** What is left of the way from one checkpoint to the other. */
async function rest(
  workTree: WorkTree,
  now: Checkpoint,
  from: Checkpoint,
  to: Checkpoint,
): Promise<Checkpoint> {
  const { target } = await takeBack(workTree, now, [{ before: to, after: from, isWhole: true }]);
  // Git's state may be half changed.
  return { ...target, git: isDeepStrictEqual(from.git, to.git) ? now.git : to.git };
}

/** For the end of `verify`. What it made that no checkpoint can hold, such as a repository, is ignored from now on. */
async function withoutLeftovers(
  workTree: WorkTree,
  now: Checkpoint,
  laidOut: Checkpoint,
  before: Checkpoint,
): Promise<Checkpoint> {
  const takenBack = await takeBack(workTree, now, [
    { before: laidOut, after: now },
    { before, after: laidOut, isWhole: true },
  ]);
  const known = new Set(skippedBy(before));
  const made = skippedBy(now).filter((file) => !known.has(file));
  const cleaned = await excluding(workTree, await keepIgnored(workTree, now, takenBack), made);
  const { git } = cleaned;
  if (!git || now.files === cleaned.files) return cleaned;
  const kept = await scratchCommit(workTree, now.files, git.head ? [git.head] : []);
  return { ...cleaned, git: { ...git, refs: { ...git.refs, [AFTER_VERIFY]: kept } } };
}
