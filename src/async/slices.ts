import { setImmediate } from "node:timers/promises";

const SLICE = 5;

/**
 * For a long row of synchronous reads: await the result between them, and other work runs every few milliseconds.
 * On a machine that is running out, a trip through the thread pool for each read would take seconds in all.
 */
export function inSlices(): () => Promise<void> {
  let until = performance.now() + SLICE;
  return async () => {
    if (performance.now() < until) return;
    await setImmediate();
    until = performance.now() + SLICE;
  };
}

/** Undefined if it throws, as it does for a file or a process that has gone, or is another account's. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
