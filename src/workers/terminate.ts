import type { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { endsWithin } from "../rpc/waiting.ts";
import { markedProcesses, orphans } from "./descendants.ts";

export const STDIN_GRACE = 1000;
const SIGTERM_GRACE = 2000;
const SIGKILL_GRACE = 2000;
const POLL = 25;

interface ProcessTree {
  pid: number;
  stdin: Writable;
  marker: string;
  exited: Promise<unknown>;
}

/** Stops a worker and all that it started: stdin closes, then SIGTERM, then SIGKILL. */
export async function terminate({ pid, stdin, marker, exited }: ProcessTree): Promise<void> {
  // A sandbox answers SIGTERM by killing the agent outright, so this is its only chance to tidy up.
  stdin.end();
  await endsWithin(exited, STDIN_GRACE);
  const members = async () => {
    const marked = (await markedProcesses()).filter((process) => process.marker === marker);
    return [-pid, ...marked.map((process) => process.pid)];
  };
  if (!(await signalUntilGone(members, "SIGTERM", SIGTERM_GRACE))) {
    await signalUntilGone(members, "SIGKILL", SIGKILL_GRACE);
  }
}

export async function killOrphans(dataDir: string): Promise<void> {
  const withGroups = async () => (await orphans(dataDir)).flatMap((pid) => [-pid, pid]);
  await signalUntilGone(withGroups, "SIGKILL", SIGKILL_GRACE);
}

/** Looks again after each round, since a process can fork while it is being stopped. */
async function signalUntilGone(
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

function send(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, signal);
  } catch {
    return false;
  }
}
