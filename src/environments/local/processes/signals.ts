import { setTimeout as sleep } from "node:timers/promises";
import { attempt } from "../../../async/slices.ts";

const SIGTERM_GRACE = 1000;
const POLL = 25;

/**
 * At SIGUSR1 Node opens its debugger, which runs any code, and Landlock lets a program send that signal. With this flag
 * the debugger's secret address is told only to stderr, which covers the time before a handler is in place.
 */
export const HIDDEN_DEBUGGER = "--inspect-publish-uid=stderr";

export function refuseDebugger(): void {
  if (process.listenerCount("SIGUSR1") === 0) process.on("SIGUSR1", () => {});
}

/** Ends a program and its process group. SIGTERM comes first, on which git removes its lock files. */
export async function stopGroup(leader: number): Promise<void> {
  if (!(await signalUntilGone(async () => [-leader], "SIGTERM", SIGTERM_GRACE))) send(-leader, "SIGKILL");
}

/** Looks again after each round, since a process can fork while it is being stopped. False if some outlive `grace`. */
export async function signalUntilGone(
  find: () => Promise<number[]>,
  signal: NodeJS.Signals,
  grace: number,
): Promise<boolean> {
  const signalled = new Set<number>();
  for (const deadline = Date.now() + grace; Date.now() < deadline; await sleep(POLL)) {
    const alive = (await find()).filter((pid) => send(pid, signalled.has(pid) ? 0 : signal));
    if (alive.length === 0) return true;
    for (const pid of alive) signalled.add(pid);
  }
  return false;
}

/** False if there is no such process. A negative pid names a process group. */
export function send(pid: number, signal: NodeJS.Signals | 0): boolean {
  return attempt(() => process.kill(pid, signal)) ?? false;
}
