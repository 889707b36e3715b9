import { areAllZombies, groupOf, orphans, pidsMarked, pidsOfGateway } from "./descendants.ts";
import { send, signalUntilGone } from "./signals.ts";
import { holdingOf, type Tree } from "./trees.ts";

const SIGTERM_GRACE = 2000;
const SIGKILL_GRACE = 2000;

/** Sends SIGTERM, and then SIGKILL, to the leaders' groups and to all that has the marker. */
export async function terminate({ leaders, marker }: Tree): Promise<void> {
  const members = async () => {
    const groups = leaders.filter((pid) => send(-pid, 0));
    const marked = await pidsMarked(marker);
    // A sandbox leaves an orphan, and the machine's first process can take seconds to collect that.
    if (groups.length > 0 && marked.length === 0 && (await areAllZombies(groups))) {
      // A process whose main thread has ended looks like a zombie too.
      for (const pid of groups) send(-pid, "SIGKILL");
      return [];
    }
    return [...groups.map((pid) => -pid), ...marked];
  };
  if (!(await signalUntilGone(members, "SIGTERM", SIGTERM_GRACE))) {
    await signalUntilGone(members, "SIGKILL", SIGKILL_GRACE);
  }
}

/** A sandbox that gets SIGTERM kills all in it outright. So this first asks only what runs outside the leaders' groups. */
export async function askInsideToStop({ leaders, marker }: Tree): Promise<void> {
  const inside = async () => (await pidsMarked(marker)).filter((pid) => !leaders.includes(groupOf(pid)));
  await signalUntilGone(inside, "SIGTERM", SIGTERM_GRACE);
}

export async function killTree(tree: Tree): Promise<void> {
  // Stopped first, they take no more and keep their children, by which those are found.
  for (const pid of tree.leaders) send(-pid, "SIGSTOP");
  try {
    await signalUntilGone(async () => (await holdingOf(tree)).pids, "SIGKILL", SIGKILL_GRACE);
  } finally {
    for (const pid of tree.leaders) send(-pid, "SIGKILL");
  }
}

/** Takes the marker of any one of that gateway's programs. */
export async function killAllOfGateway(marker: string): Promise<void> {
  await signalUntilGone(() => pidsOfGateway(marker).catch(() => []), "SIGKILL", SIGKILL_GRACE);
}

export async function killOrphans(dataDir: string): Promise<void> {
  const withGroups = async () => (await orphans(dataDir)).flatMap((pid) => [-pid, pid]);
  await signalUntilGone(withGroups, "SIGKILL", SIGKILL_GRACE);
}
