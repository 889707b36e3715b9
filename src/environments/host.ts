/* What the rest of the gateway may ask of the machine that it runs on, whichever backend its agents have. */

import { allowContainersFor } from "./containers/deadline.ts";
import { helper } from "./local/processes/helper.ts";

export { pinned } from "./local/pinned.ts";
export { callerCheck } from "./local/processes/callers.ts";
export { type Level, memoryLevel, taskLevel } from "./local/processes/machine.ts";
export { startReaper } from "./local/processes/reaper.ts";
export { killOrphans } from "./local/processes/terminate.ts";
export { makeTemp, removeOrphanedTemps } from "./local/temp.ts";

/** Programs that have an `owner` are killed after this long, and no more are started, unless it is called again. */
export function allowProgramsFor(milliseconds: number | null): void {
  helper.allowFor(milliseconds);
  allowContainersFor(milliseconds);
}
