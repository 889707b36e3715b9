import { setTimeout as sleep } from "node:timers/promises";
import { MINUTE } from "../../client/durations.ts";
import { isRefusal } from "../rpc/errors.ts";

/** A forge's rate limit lasts an hour at most. */
const PATIENCE = 65 * MINUTE;
const FIRST_PAUSE = 250;
/** A failed push does not say whether the forge is away. The next try begins with a request that does. */
const MAX_FAILED_PUSHES = 3;

/** Tries again while the forge is down or limits the gateway, since the work that waits for it has been paid for. */
export async function whenForgeAnswers<T>(
  work: () => Promise<T>,
  signal: AbortSignal,
  onWait: () => void,
): Promise<T> {
  const deadline = Date.now() + PATIENCE;
  for (let pause = FIRST_PAUSE, failedPushes = 0; ; pause = Math.min(2 * pause, MINUTE)) {
    try {
      return await work();
    } catch (error) {
      const mayPass = isRefusal(error, "checkout_failed")
        ? ++failedPushes < MAX_FAILED_PUSHES
        : isRefusal(error, "forge_unavailable");
      if (!mayPass || Date.now() > deadline) throw error;
    }
    onWait();
    await sleep(pause, undefined, { signal });
  }
}
