import { existsSync, readFileSync } from "node:fs";
import { vi } from "vitest";

/** For `serve`'s `env`, so that `heldMegabytes` works. */
export const MEMORY_PROBE = { NODE_OPTIONS: `--import=${new URL("memory-probe.mjs", import.meta.url)}` };

/** The gateway's memory after a garbage collection. */
export async function heldMegabytes(gateway) {
  const readings = () => gateway.logs.filter(({ heldBytes }) => heldBytes);
  const before = readings().length;
  process.kill(gateway.pid, "SIGUSR2");
  return (await vi.waitUntil(() => readings()[before], { timeout: 20_000 })).heldBytes / 2 ** 20;
}

/** The pids that the scripted agent has written to its STARTS file. */
export function pidsIn(file) {
  return existsSync(file) ? readFileSync(file, "utf8").split("\n").filter(Boolean).map(Number) : [];
}

/** A zombie does not count, since a container may have nothing that reaps it. */
export function isRunning(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== "linux" || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "latin1"));
  } catch {
    return false;
  }
}

export function exitOf(pid) {
  return vi.waitUntil(() => !isRunning(pid), { timeout: 20_000, interval: 20 });
}
