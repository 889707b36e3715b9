import { opendir } from "node:fs/promises";
import path from "node:path";

// Each spawn pays for the search, and bubblewrap's own cost grows with the square of its mounts.
const MAX_ENTRIES = 20_000;
const MAX_MASKS = 100;

/** Large, and filled by tools with what is already public. */
const SKIPPED = new Set([".git", "node_modules", ".venv", "venv", "__pycache__"]);

export interface Masks {
  files: string[];
  /** Says so when the search stopped at a limit. */
  warning?: string;
}

/** The secret files in a workspace, shallowest first, so that a limit costs the least likely ones. */
export async function findMasks(workspace: string, isSecret: (file: string) => boolean): Promise<Masks> {
  const files: string[] = [];
  const folders = [workspace];
  let entries = 0;
  for (const folder of folders) {
    for await (const entry of await opendir(folder, { bufferSize: 256 }).catch(() => [])) {
      const file = path.join(folder, entry.name);
      if (++entries > MAX_ENTRIES) return { files, warning: stopped(`${MAX_ENTRIES} entries`, workspace) };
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
