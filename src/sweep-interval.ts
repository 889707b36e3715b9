import type { Config } from "./config/schema.ts";
import { RECONNECT_GRACE } from "./sessions/questions.ts";

const SHORTEST = 20;

/** `timeouts.sweep`, or sooner where a timeout would otherwise be overrun by more than a quarter. */
export function sweepInterval({ timeouts, retention = Number.POSITIVE_INFINITY }: Config): number {
  const { sweep, stall, ask, idle, stale, cancel, connection } = timeouts;
  const shortest = Math.min(stall, ask, idle, stale, cancel, connection, retention);
  return Math.max(SHORTEST, Math.min(sweep, shortest / 4, RECONNECT_GRACE));
}
