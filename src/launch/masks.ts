import path from "node:path";
import { inSlices } from "../async/slices.ts";
import { entriesOf } from "../files/entries.ts";
import { CHECKOUTS_FOLDER } from "../users/folder-name.ts";

// Each spawn pays for the search, and bubblewrap's own cost grows with the square of its mounts.
const MAX_ENTRIES = 20_000;
const MAX_MASKS = 100;

/** Large, and filled by tools with what is already public. */
const SKIPPED = new Set([".git", "node_modules", ".venv", "venv", "__pycache__", CHECKOUTS_FOLDER]);

/** The secret files in a workspace, shallowest first, so that a limit costs the least likely ones. `warning` names that limit. */
export async function findMasks(
  workspace: string,
  isSecret: (file: string) => boolean,
): Promise<{ files: string[]; warning?: string }> {
  const files: string[] = [];
  const folders = [workspace];
  const pause = inSlices();
  let entries = 0;
  for (const folder of folders) {
    for (const entry of entriesOf(folder)) {
      const file = path.join(folder, entry.name);
      if (++entries > MAX_ENTRIES) return { files, warning: stopped(`${MAX_ENTRIES} entries`, workspace) };
      await pause();
      if (entry.isDirectory() && !SKIPPED.has(entry.name)) folders.push(file);
      if (!entry.isFile() || !isSecret(file)) continue;
      if (files.length === MAX_MASKS) return { files, warning: stopped(`${MAX_MASKS} secrets`, workspace) };
      files.push(file);
    }
  }
  return { files };
}

function stopped(limit: string, workspace: string): string {
  return `Masking stopped after ${limit} in ${workspace}, so agents can read deeper .env files and keys.`;
}
