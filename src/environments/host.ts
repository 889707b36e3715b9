/* What the rest of the gateway may ask of the machine that it runs on, whichever backend its agents have. */

export { pinned } from "./local/pinned.ts";
export { callerCheck } from "./local/processes/callers.ts";
export { allowProgramsFor } from "./local/processes/helper.ts";
export { type Level, memoryLevel, taskLevel } from "./local/processes/machine.ts";
export { startReaper } from "./local/processes/reaper.ts";
export { killOrphans } from "./local/processes/terminate.ts";
export { makeTemp, removeOrphanedTemps, withTemp } from "./local/temp.ts";
