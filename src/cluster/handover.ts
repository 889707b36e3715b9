import { setTimeout as sleep } from "node:timers/promises";
import type { Core } from "../connections/core.ts";
import { busy } from "../sessions/refusals.ts";
import type { SessionRecord } from "../store/sessions.ts";
import { LEASE } from "./lease.ts";
import type { Line } from "./news.ts";

const FIRST_PAUSE = 15;
const LONGEST_PAUSE = 250;

/** What to do about a turn that is running on the node that holds the session. */
export type IfRunning = "refuse" | "cancel";

/** Asks the holder of a session to let go, until it does or its lease ends. Undefined if the session is gone. */
export async function takeFromHolder(
  { store, config }: Core,
  line: Line,
  sessionId: string,
  ifRunning: IfRunning,
): Promise<SessionRecord | undefined> {
  const deadline = Date.now() + LEASE * 1.25 + (ifRunning === "cancel" ? config.timeouts.cancel * 1.25 : 0);
  for (let pause = FIRST_PAUSE; ; pause = Math.min(LONGEST_PAUSE, pause * 2)) {
    const held = await store.sessions.get(sessionId);
    if (!held) return undefined;
    const isRunning = held.state === "running";
    if (Date.now() > deadline || (isRunning && ifRunning === "refuse")) throw busy();
    line.announce({ type: isRunning ? "cancel" : "release", sessionId });
    await sleep(pause);
    const claimed = await store.sessions.claim(sessionId);
    if (claimed) return claimed;
  }
}

/** A draining node lets go of all that it is not working on, so that other nodes carry on with it at once. */
export function handOverIdle({ sessions, connections }: Core): void {
  for (const session of sessions.loaded()) session.log.release();
  connections.handOverIdle();
}
