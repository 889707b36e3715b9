import { stripVTControlCharacters } from "node:util";
import type { CheckoutProgress } from "../../client/checkouts.ts";

const INTERVAL = 200;
const MAX_LINE = 200;

export type OnProgress = (progress: Pick<CheckoutProgress, "step" | "text">) => void;

/** Reports that a step starts. Gives the function that takes its output, and reports the last line of that. */
export function startStep(onProgress: OnProgress, step: CheckoutProgress["step"]): (output: string) => void {
  let reportedAt = 0;
  onProgress({ step });
  return (output) => {
    if (Date.now() - reportedAt < INTERVAL) return;
    const lines = output.slice(-10 * MAX_LINE).split(/[\r\n]/);
    // The last has no end yet.
    const line = lines.slice(0, -1).findLast((each) => each.trim() !== "");
    if (line === undefined) return;
    reportedAt = Date.now();
    onProgress({ step, text: stripVTControlCharacters(line).trim().slice(0, MAX_LINE) });
  };
}

/** The same for work that names its step with each report. */
export function stepsTo(onProgress: OnProgress): (step: CheckoutProgress["step"], output: string) => void {
  let current: { step: string; onOutput(output: string): void } | undefined;
  return (step, output) => {
    if (current?.step !== step) current = { step, onOutput: startStep(onProgress, step) };
    current.onOutput(output);
  };
}
