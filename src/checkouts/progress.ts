import { stripVTControlCharacters } from "node:util";
import type { CheckoutProgress } from "../../client/checkouts.ts";
import { Throttle } from "../async/throttle.ts";

const INTERVAL = 200;
const MAX_LINE = 200;

export type Progress = Pick<CheckoutProgress, "step" | "text">;
export type OnProgress = (progress: Progress) => void;

/** Reports each step at once, and a few of its lines a second. Its last line comes before the next step, or at the disposal. */
export function throttled(onProgress: OnProgress): OnProgress & Disposable {
  const lines = new Throttle(INTERVAL, onProgress);
  const report = (progress: Progress) => {
    if (progress.text !== undefined) return lines.add(progress);
    lines.flush();
    onProgress(progress);
  };
  return Object.assign(report, { [Symbol.dispose]: () => lines.flush() });
}

/** Reports that a step starts. Gives the function that takes its output, and reports the last line of that. */
export function startStep(onProgress: OnProgress, step: CheckoutProgress["step"]): (output: string) => void {
  let reported: string | undefined;
  onProgress({ step });
  return (output) => {
    const lines = output.slice(-10 * MAX_LINE).split(/[\r\n]/);
    // The last has no end yet.
    const line = lines.slice(0, -1).findLast((each) => each.trim() !== "");
    if (line === undefined || line === reported) return;
    reported = line;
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
