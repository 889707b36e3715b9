import type { Writable } from "node:stream";
import { endsWithin } from "../../../async/waiting.ts";
import { orphans, pidsMarked, pidsOfGateway } from "./descendants.ts";
import { signalUntilGone } from "./signals.ts";

export const STDIN_GRACE = 1000;
const SIGTERM_GRACE = 2000;
const SIGKILL_GRACE = 2000;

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
  const members = async () => [-pid, ...(await pidsMarked(marker))];
  if (!(await signalUntilGone(members, "SIGTERM", SIGTERM_GRACE))) {
    await signalUntilGone(members, "SIGKILL", SIGKILL_GRACE);
  }
}

export async function killMarked(marker: string): Promise<void> {
  await signalUntilGone(() => pidsMarked(marker), "SIGKILL", SIGKILL_GRACE);
}

/** Takes the marker of any one of that gateway's programs. */
export async function killAllOfGateway(marker: string): Promise<void> {
  await signalUntilGone(() => pidsOfGateway(marker).catch(() => []), "SIGKILL", SIGKILL_GRACE);
}

export async function killOrphans(dataDir: string): Promise<void> {
  const withGroups = async () => (await orphans(dataDir)).flatMap((pid) => [-pid, pid]);
  await signalUntilGone(withGroups, "SIGKILL", SIGKILL_GRACE);
}
