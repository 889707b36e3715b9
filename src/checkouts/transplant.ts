import { PassThrough } from "node:stream";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import { checkoutEdits } from "./conversions.ts";
import { shown } from "./trees.ts";
import { takeCheckpoint } from "./undo/checkpoint.ts";
import { prepareRestore, restore } from "./undo/restore.ts";
import { withEdits } from "./undo/take-back.ts";
import type { WorkTree } from "./work-tree.ts";

const PACK = 'git rev-list --objects "$1" --not "$2" | git pack-objects -q --stdout';

/** A checkout's changes, as a review shows them. */
export interface Work {
  source: CheckoutRecord;
  /** Where the diff starts. Null in an empty repository. */
  base: string | null;
  baseTree: string;
  tree: string;
}

/** Writes one checkout's changes into another, which is at their `base`. Nothing else of the first is read. */
export async function transplant(from: WorkTree, to: WorkTree, { baseTree, tree }: Work): Promise<void> {
  if (tree === baseTree) return;
  const pack = new PassThrough();
  await Promise.all([
    from.run(PACK, { args: [tree, baseTree], output: pack }).finally(() => pack.end()),
    // If it stops early, the rest of the pack must still go somewhere.
    to
      .run("git index-pack --stdin --strict", { input: pack, isSlow: true })
      .finally(() => pack.unpipe().resume()),
  ]);
  const now = await takeCheckpoint(to);
  const { target, clashes } = await withEdits(to, now, await checkoutEdits(to, baseTree, tree));
  if (clashes[0] !== undefined)
    throw to.failure(
      `Something that setup has made is in the way of ${shown(clashes[0])}.`,
      "Apply the session's diff instead.",
    );
  await prepareRestore(to, now, target);
  await restore(to, now, target);
}
