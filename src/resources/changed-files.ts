import { lstatSync, type Stats, statSync } from "node:fs";
import path from "node:path";
import { attempt, inSlices } from "../async/slices.ts";
import { entriesOf } from "../files/entries.ts";

export interface Search {
  since: number;
  /** Leaves out all that is on another file system. */
  device?: number;
  /** Skips the files of folders that have gained no entry. That is far quicker, and misses only old files that grew. */
  onlyNew?: boolean;
  /** Ends the search, with what it has found. */
  signal: AbortSignal;
}

/** The files and folders in these that have changed since a time. Folders that have changed are read first. */
export async function* filesChangedIn(roots: string[], search: Search): AsyncGenerator<Stats> {
  const { since, device, onlyNew, signal } = search;
  const folders: Record<"changed" | "unchanged", string[]> = { changed: [], unchanged: [] };
  function* visit(file: string, stat: (file: string) => Stats) {
    const stats = attempt(() => stat(file));
    if (!stats || stats.dev !== (device ?? stats.dev)) return;
    const isChanged = stats.ctimeMs >= since;
    if (stats.isDirectory()) folders[isChanged ? "changed" : "unchanged"].push(file);
    if (isChanged) yield stats;
  }
  const pause = inSlices();
  for (const root of roots) yield* visit(root, statSync);
  while (!signal.aborted) {
    const skipsFiles = onlyNew && folders.changed.length === 0;
    const folder = folders.changed.pop() ?? folders.unchanged.pop();
    if (folder === undefined) return;
    for (const entry of entriesOf(folder)) {
      await pause();
      if (signal.aborted) return;
      const file = path.join(folder, entry.name);
      if (!skipsFiles || entry.isDirectory()) yield* visit(file, lstatSync);
    }
  }
}

/** What it takes on the disk, which for a sparse file is less than its size. */
export function bytesOf({ blocks }: Pick<Stats, "blocks">): number {
  return blocks * 512;
}
