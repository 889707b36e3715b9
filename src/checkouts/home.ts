import { existsSync } from "node:fs";
import { mkdir, readdir } from "node:fs/promises";
import { ignore } from "../async/waiting.ts";
import { onHost, outputOf, removeTree } from "../environments/run.ts";
import { findSystemProgram } from "../files/programs.ts";
import { messageOf } from "../rpc/errors.ts";
import type { WorkTree } from "./work-tree.ts";

/* A checkout's own home, which holds what `setup` has installed. It is copied and removed with the checkout. */

const UNLOCK_TIMEOUT = 600_000;

/** The copy is confined, since the source's agent could meanwhile swap a folder for a link to anything. */
export async function copyHome(workTree: WorkTree, { home }: WorkTree): Promise<void> {
  if (!existsSync(home)) return;
  await mkdir(workTree.home, { recursive: true, mode: 0o700 }).catch((error: unknown) => {
    throw workTree.failure(messageOf(error));
  });
  const access = { read: [home], write: [workTree.home] };
  await workTree.run('cp -RPp "$1/." "$2"', { ...access, args: [home, workTree.home], isSlow: true });
}

/** Some tools, such as Go, leave folders that cannot be written. A volume's own folder can only be emptied. */
export async function removeLocked(folder: string): Promise<void> {
  const [find, chmod] = ["find", "chmod"].map((name) => findSystemProgram(name) ?? name) as [string, string];
  const unlock = [find, folder, "-type", "d", "!", "-perm", "-700", "-exec", chmod, "u+rwx", "{}", ";"];
  await outputOf(onHost(unlock), UNLOCK_TIMEOUT).catch(ignore);
  await removeTree(folder).catch(async (error: unknown) => {
    if ((await readdir(folder)).length > 0) throw error;
  });
}

export function removeHome({ home }: WorkTree): Promise<void> {
  return removeTree(home).catch(() => removeLocked(home));
}
