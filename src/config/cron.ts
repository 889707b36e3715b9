import { createRequire } from "node:module";

/** The first time after `time` that the line names. Null if there is none. Throws if the line is no cron line. */
export function nextTime(
  { cron, timezone }: { cron: string; timezone: string },
  time: number,
): number | null {
  // Loaded here, so that a gateway with no schedule does without it.
  const { Cron }: typeof import("croner") = createRequire(import.meta.url)("croner");
  // Many crons take 0/15 for */15.
  return new Cron(cron, { timezone, sloppyRanges: true }).nextRun(new Date(time))?.getTime() ?? null;
}
