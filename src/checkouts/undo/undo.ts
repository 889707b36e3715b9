import { Refusal } from "../../rpc/errors.ts";
import { listChanges } from "../changes.ts";
import type { Records, UndoResult, UndoStep, Undos } from "../records.ts";
import { shown } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, takeCheckpoint } from "./checkpoint.ts";
import { cameBack, withExactBytes } from "./format-2.ts";
import { keepIgnored } from "./ignored.ts";
import { startRestoring } from "./restoring.ts";
import { type Interval, type TakenBack, takeBack, treesOf } from "./take-back.ts";
import { checkKept, startOf } from "./turns.ts";

type Planned = TakenBack & { now: Checkpoint };

/** Takes back the turns from `turn` to `turns` that are not undone yet, as one step. */
export async function undo(workTree: WorkTree, turn: number, turns: number): Promise<UndoResult> {
  await startOf(workTree, turn, turns);
  const undos = await undosOf(workTree, turns);
  const intervals = await intervalsOf(workTree.records, undos.steps, turn, turns);
  if (intervals.length === 0) return { turn, files: [] };
  if (intervals.length > 1) await checkKept(workTree, intervals, turn);
  const planned = await plan(workTree, intervals);
  const after = await keepIgnored(workTree, planned.now, planned);
  const steps = [...undos.steps, { turn, turns, before: planned.now, after }];
  return carryOut(workTree, { ...planned, target: after }, { turn, undos: { steps } });
}

/** Takes back the latest step. */
export async function redo(workTree: WorkTree, turns: number): Promise<UndoResult> {
  const undos = await undosOf(workTree, turns);
  const { turn = 0, before, after } = undos.steps.at(-1) ?? {};
  if (!before || !after) {
    if (undos.redone?.turns === turns) return { turn: undos.redone.turn, files: [] };
    throw new Refusal(
      "invalid_params",
      "Nothing has been undone since the last turn, so there is nothing to redo.",
    );
  }
  await checkKept(workTree, [{ before, after }], turn);
  const planned = await plan(workTree, [{ before, after, isWhole: true }]);
  const rest = { steps: undos.steps.slice(0, -1), redone: { turn, turns } };
  return carryOut(workTree, planned, { turn, redo: true, undos: rest });
}

async function undosOf(workTree: WorkTree, turns: number): Promise<Undos> {
  const { steps = [], redone } = (await workTree.records.get("undos")) ?? {};
  const standing: UndoStep[] = [];
  for (const { mayBeRedone, ...step } of steps) {
    if (mayBeRedone && step.before && (await cameBack(workTree, step.before, step.turns))) continue;
    standing.push(step.turns === turns ? step : { turn: step.turn, turns: step.turns });
  }
  return { steps: standing, redone };
}

/** The newest first. */
async function intervalsOf(
  records: Records,
  steps: UndoStep[],
  first: number,
  last: number,
): Promise<Interval[]> {
  const intervals: Interval[] = [];
  for (let turn = last; turn >= first; turn--) {
    if (steps.some((step) => step.turn <= turn && turn <= step.turns)) continue;
    // A turn whose first checkpoint failed begins where the one before it ended.
    const before = (await records.get(`before ${turn}`)) ?? (await records.get(`after ${turn - 1}`));
    const after = (await records.endOf(turn)) ?? intervals.at(-1)?.before;
    if (before && after) intervals.push({ before, after });
  }
  return intervals;
}

async function plan(workTree: WorkTree, intervals: Interval[]): Promise<Planned> {
  const now = await takeCheckpoint(workTree, treesOf(intervals));
  const exact: Interval[] = [];
  for (const interval of intervals) {
    const before = await withExactBytes(workTree, interval.before, now);
    exact.push({ ...interval, before, after: await withExactBytes(workTree, interval.after, now) });
  }
  const pushed = new Set((await workTree.records.sent()).map(({ commit }) => commit));
  return { now, ...(await takeBack(workTree, now, exact, pushed)) };
}

async function carryOut(
  workTree: WorkTree,
  { now, target, clashes }: Planned,
  step: Pick<UndoResult, "turn" | "redo" | "undos">,
): Promise<UndoResult> {
  const { files } = await listChanges(workTree, now.files, target.files);
  const result = { ...step, files, ...(clashes.length > 0 && { clashes: clashes.map(shown) }) };
  await startRestoring(workTree, now, { from: now, to: target, undo: result });
  return result;
}
