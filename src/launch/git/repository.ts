import { existsSync } from "node:fs";
import path from "node:path";
import { ancestors } from "../../files/programs.ts";
import { locate } from "../../files/real-path.ts";
import { readSmallFile } from "../../files/small-file.ts";
import type { Trust } from "../../files/trust.ts";
import { lastValue, readEntries } from "./config-file.ts";

const MAX_POINTER_BYTES = 8192;

/**
 * The git folder that lies outside a workspace which is a worktree or a submodule. An agent can write the
 * `.git` file that names it, so it counts only if it names the workspace in turn.
 */
export async function linkedRepository(workspace: string, trust: Trust): Promise<string | undefined> {
  const root = locate(workspace)?.path ?? workspace;
  const pointer = path.join(root, ".git");
  const target = /^gitdir: (.+)/.exec(pointerIn(pointer))?.[1];
  const place = target === undefined ? undefined : locate(path.resolve(root, target));
  if (!place?.isFolder || !trust.isFixed(place)) return undefined;
  const real = (name: string) => locate(path.resolve(place.path, name))?.path;

  if (path.basename(path.dirname(place.path)) === "worktrees") {
    const back = pointerIn(path.join(place.path, "gitdir"));
    const pointsBack = path.basename(back) === ".git" && real(path.dirname(back)) === root;
    // Not by its `commondir` file, which the agent may write from now on.
    return pointsBack && real("../../objects") ? real("../..") : undefined;
  }
  const back = lastValue(await readEntries(path.join(place.path, "config")), "core.worktree");
  return back !== undefined && real(back) === root ? place.path : undefined;
}

/** The top of the repository that a folder lies in, if that is above it. */
export function enclosingRepository(folder: string): string | undefined {
  if (existsSync(path.join(folder, ".git"))) return undefined;
  return ancestors(folder).find((parent) => existsSync(path.join(parent, ".git", "HEAD")));
}

const pointerIn = (file: string) => readSmallFile(file, MAX_POINTER_BYTES)?.toString().trim() ?? "";
