import { lstatSync, readdirSync } from "node:fs";
import { type Edits, foldersOf, paced, pathOnDisk, within } from "../trees.ts";
import type { WorkTree } from "../work-tree.ts";
import { type Checkpoint, skippedBy } from "./checkpoint.ts";

/**
 * The edits that cannot be made without replacing something of which `now` has no copy, or that is to stay: an
 * ignored file in a folder's place, say, or a folder that someone has filled. `present` are the edited paths
 * that `now` has.
 */
export async function blockedEdits(
  workTree: WorkTree,
  now: Checkpoint,
  edits: Edits,
  present: Set<string>,
): Promise<string[]> {
  const isSkipped = within(skippedBy(now));
  const isRemoved = (file: string) => edits.has(file) && edits.get(file) === undefined && !isSkipped(file);
  const onDisk = (file: string) => pathOnDisk(workTree, file);
  const statOf = (file: string) => lstatSync(onDisk(file), { throwIfNoEntry: false });

  const becomesEmpty = (inside: string): boolean =>
    readdirSync(onDisk(inside), { encoding: "latin1" })
      .map((name) => `${inside}/${name}`)
      .every((file) => (statOf(file)?.isDirectory() ? becomesEmpty(file) : isRemoved(file)));

  function hasRoom(file: string): boolean {
    const folders = foldersOf(file);
    if (folders.some((each) => edits.get(each) !== undefined)) return false;
    // From the top down, so that no link is followed.
    for (const each of folders) {
      const stats = statOf(each);
      if (!stats?.isDirectory()) return !stats || isRemoved(each);
    }
    const stats = statOf(file);
    return !stats || (stats.isDirectory() && becomesEmpty(file));
  }

  const blocked: string[] = [];
  for await (const [file, entry] of paced(edits)) {
    try {
      if (isSkipped(file) || (entry !== undefined && !present.has(file) && !hasRoom(file)))
        blocked.push(file);
    } catch {
      // What the gateway may not look at, it may not replace.
      blocked.push(file);
    }
  }
  return blocked;
}
