import { type Differences, differences, hasObjects } from "../trees.ts";
import { type Checkpoint, repositoriesIn, takeCheckpoint } from "../undo/checkpoint.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Leftovers, leftoversIn } from "./submodules.ts";

const MAX_STORED_CHANGES = 10_000;

/** A checkout as `setup` left it. What `setup` made is not the task's work. */
export interface AfterSetup extends Checkpoint {
  /** How `files` differs from the index. In the database, it outlives the loss of the checkpoints' objects. */
  changes?: [path: string, change: NonNullable<ReturnType<Differences["get"]>>][];
  leftovers?: Leftovers;
}

export async function recordSetup(workTree: WorkTree): Promise<AfterSetup> {
  const taken = await takeCheckpoint(workTree);
  const checkpoint = { ...taken, leftovers: await leftoversIn(workTree, repositoriesIn(taken)) };
  const changes = await changesOfSetup(workTree, checkpoint);
  return changes.size > MAX_STORED_CHANGES ? checkpoint : { ...checkpoint, changes: [...changes] };
}

export async function changesOfSetup(
  workTree: WorkTree,
  setup: AfterSetup | undefined,
): Promise<Differences> {
  if (!setup || setup.changes || !(await hasObjects(workTree, [setup.files]))) return new Map(setup?.changes);
  return (await differences(workTree, [setup.git?.staged ?? workTree.record.tree, setup.files]))[0];
}
