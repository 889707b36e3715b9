import { Refusal } from "../../rpc/errors.ts";
import { differences, edited, hasObjects } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, takeCheckpoint } from "./checkpoint.ts";
import { type Interval, treesOf } from "./take-back.ts";

/* The checkpoint at the start of a turn. */

/** Throws if there is no such turn, or no checkpoint of its start. */
export async function startOf(workTree: WorkTree, turn: number, turns: number): Promise<Checkpoint> {
  if (turn < 1 || turn > turns) {
    const fix = turns > 0 ? `Name a turn from 1 to ${turns}.` : "Send a prompt first.";
    throw new Refusal(
      "invalid_params",
      `This session has had ${turns} turn${turns === 1 ? "" : "s"}. ${fix}`,
    );
  }
  const start = await workTree.records.get(`before ${turn}`);
  if (!start)
    throw new Refusal(
      "checkout_failed",
      `Turn ${turn} has no checkpoint: none could be taken, or this session is a copy that began later. Name another turn.`,
    );
  await checkKept(workTree, [{ before: start, after: (await workTree.records.endOf(turn)) ?? start }], turn);
  return start;
}

export async function checkKept(workTree: WorkTree, intervals: Interval[], turn: number): Promise<void> {
  if (await hasObjects(workTree, treesOf(intervals))) return;
  const message = `The checkpoints of turn ${turn} are gone from ${workTree.checkpoints}. Name a later turn, or have the operator restore that folder.`;
  throw new Refusal("checkout_failed", message);
}

/** Makes a file that was uploaded during a turn part of the turn's start, so that an undo keeps it. */
export async function creditUpload(workTree: WorkTree, turn: number, file: string): Promise<void> {
  const start = await workTree.records.get(`before ${turn}`);
  if (!start) return;
  const [changed] = await differences(workTree, [start.files, (await takeCheckpoint(workTree)).files]);
  const path = Buffer.from(file).toString("latin1");
  const uploaded = changed.get(path);
  if (!uploaded) return;
  const files = await edited(workTree, start.files, new Map([[path, uploaded.to]]));
  await workTree.records.save(`before ${turn}`, { ...start, files });
}
