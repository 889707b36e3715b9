import { statSync } from "node:fs";
import { lstat, mkdtemp, readdir } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { removeTree } from "../run.ts";

/** A pid means nothing outside its namespace, as in another container that shares this temp folder. */
const NAMESPACE = (statSync("/proc/self/ns/pid", { throwIfNoEntry: false })?.ino ?? 0).toString(36);

/** A worker's private temp folder. Its path is short, because agents put Unix sockets in it. */
export function makeTemp(): Promise<string> {
  return mkdtemp(path.join(tmpdir(), `acp-worker-${process.pid}-${NAMESPACE}`));
}

/** Removes the temp folders that killed gateways left behind. */
export async function removeOrphanedTemps(): Promise<void> {
  for (const name of await readdir(tmpdir())) {
    const [, gateway, namespace] = /^acp-worker-(\d+)-(\w*)\w{6}$/.exec(name) ?? [];
    if (namespace !== NAMESPACE || isRunning(Number(gateway))) continue;
    const folder = path.join(tmpdir(), name);
    const stats = await lstat(folder).catch(() => undefined);
    if (stats?.uid === process.getuid?.()) await removeTree(folder).catch(() => {});
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
