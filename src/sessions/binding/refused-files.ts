import { existsSync } from "node:fs";
import { opendir } from "node:fs/promises";
import path from "node:path";
import { clip } from "../../audit.ts";
import type { AgentConfig } from "../../config/agent-schema.ts";
import { ancestors } from "../../files/programs.ts";
import { isInside, locate, realPath } from "../../files/real-path.ts";
import { readSmallFile } from "../../files/small-file.ts";
import { parseSettings } from "../../launch/model-keys/settings.ts";
import { Refusal } from "../../rpc/errors.ts";
import { fieldsOf } from "../../rpc/message.ts";

type Entry = AgentConfig["refusedFiles"][number];

const MAX_BYTES = 256 * 1024;
const MAX_ENTRIES = 1000;

/**
 * Throws if a session's folders hold settings from which the agent would start programs unasked. It is for an agent
 * that cannot be told to ignore them. What cannot be looked into counts as holding such settings.
 */
export async function checkRefusedFiles(
  { name, refusedFiles }: AgentConfig,
  { cwd, additionalDirectories = [] }: { cwd: string; additionalDirectories?: string[] },
  workspace: string,
): Promise<void> {
  if (refusedFiles.length === 0) return;
  const root = realPath(workspace) ?? workspace;
  for (const folder of new Set([cwd, ...additionalDirectories].flatMap((each) => searched(each, root)))) {
    for (const entry of refusedFiles) {
      const file = path.join(folder, entry.path);
      if (!(await startsPrograms(file, entry, [root, folder]).catch(() => true))) continue;
      const rule = `agents.${name}.refusedFiles`;
      const message =
        `${name} would start programs from ${clip(path.relative(cwd, file))} without asking. ` +
        `Use another agent here, or have an operator trust folders with "${rule}: []".`;
      throw new Refusal("policy_denied", message, { rule });
    }
  }
}

/** Up to the top of the git repository, or else of the workspace. */
function searched(folder: string, workspace: string): string[] {
  const folders = [folder, ...ancestors(folder)];
  const top = folders.findIndex((each) => existsSync(path.join(each, ".git")));
  return top < 0 ? folders.filter((each) => isInside(workspace, each)) : folders.slice(0, top + 1);
}

async function startsPrograms(file: string, { keys, endings }: Entry, roots: string[]): Promise<boolean> {
  const real = realPath(file);
  // To look where a link leads out would tell of another user's files.
  if (!real || !roots.some((root) => isInside(root, real))) return true;
  const place = locate(real);
  if (!place) return false;
  if (place.isFolder) return !endings || holdsFile(real, endings);
  const text = keys && readSmallFile(real, MAX_BYTES)?.toString();
  if (!keys || text === undefined) return true;
  const settings = fieldsOf(parseSettings(file, text));
  return keys.some((key) => Object.keys(settings[key] ?? {}).length > 0);
}

async function holdsFile(top: string, endings: string[]): Promise<boolean> {
  const folders = [top];
  let seen = 0;
  for (const folder of folders) {
    for await (const entry of await opendir(folder)) {
      const file = path.join(folder, entry.name);
      if (++seen > MAX_ENTRIES || endings.some((ending) => entry.name.endsWith(ending))) return true;
      if (entry.isSymbolicLink() && locate(file)?.isFolder) return true;
      if (entry.isDirectory()) folders.push(file);
    }
  }
  return false;
}
