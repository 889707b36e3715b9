import { LRUCache } from "lru-cache";

/* A fault is an error that no refusal explains, so a bug or a failure of the system. */

const REPEAT_AFTER = 60_000;

const listeners = new Set<(stack: string) => void>();
const reported = new LRUCache<string, true>({ max: 100, ttl: REPEAT_AFTER });

/** Returns its disposer. */
export function onFault(listener: (stack: string) => void): () => void {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** A fault that repeats is reported once a minute, so that a peer cannot fill the log with it. */
export function reportFault(error: unknown): void {
  const stack = (error instanceof Error ? (error.stack ?? error.message) : String(error)).slice(0, 4000);
  const place = /\n\s+at .*/.exec(stack)?.[0] ?? stack;
  if (reported.has(place)) return;
  reported.set(place, true);
  for (const listener of listeners) listener(stack);
}
