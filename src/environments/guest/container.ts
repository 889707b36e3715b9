import { existsSync, readdirSync, statfsSync } from "node:fs";
import { hasJobAmong, pidsAmong, ticksSinceBoot } from "../local/processes/descendants.ts";
import { signalUntilGone } from "../local/processes/signals.ts";
import { fieldOf, textOf, usageOf } from "../local/processes/trees.ts";

/* What a guest tells of its container. The gateway sees a local sandbox's processes for itself. */

/** In versions 2 and 1 of control groups. */
const MEMORY_EVENTS = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

const SIGTERM_GRACE = 2000;

const others = () => pidsAmong(readdirSync("/proc")).filter((pid) => pid !== process.pid);
const usage = () => usageOf({ leaders: others() });

let deadline: NodeJS.Timeout | undefined;

export const containerCalls = {
  async usage() {
    const { tasks, memory } = await usage();
    const { blocks, bfree, bsize } = statfsSync("/dev/shm");
    return { tasks, memory, sharedMemory: (blocks - bfree) * bsize };
  },
  bytesWritten: async () => (await usage()).bytesWritten(),
  openFiles: async () => (await usage()).openFiles(),
  now: async () => ticksSinceBoot(),
  hasJob: (since: number) => hasJobAmong(others(), since),
  /** What stays goes with the container. */
  terminate: async () => void (await signalUntilGone(async () => others(), "SIGTERM", SIGTERM_GRACE)),
  exists: existsSync,

  /** The guest keeps the time, because a gateway that is paused or cut off can stop nothing. */
  allowFor(milliseconds: number | null): void {
    clearTimeout(deadline);
    if (milliseconds !== null) deadline = setTimeout(() => process.exit(), Math.max(0, milliseconds));
  },
};

/** How many processes the kernel has killed here for want of memory. */
export function killsForMemory(): number {
  return Math.max(...MEMORY_EVENTS.map((file) => fieldOf(textOf(file), "oom_kill")));
}
