import { logIfFault } from "../rpc/errors.ts";

/** Calls that come while the work runs share that run. */
export function singleFlight(work: () => Promise<void>): () => Promise<void> {
  let running: Promise<void> | undefined;
  return () => {
    running ??= work().finally(() => {
      running = undefined;
    });
    return running;
  };
}

/** Work for the sweep to start and not wait for. It never overlaps itself, and runs once in each interval at most. */
export function chore(work: (now: number) => Promise<unknown>, interval = () => 0): (now: number) => void {
  let startedAt = 0;
  const run = singleFlight(async () => void (await work(startedAt).catch(logIfFault)));
  return (now) => {
    // The clock may have been set back.
    if (Math.abs(now - startedAt) < interval()) return;
    startedAt = now;
    void run();
  };
}
