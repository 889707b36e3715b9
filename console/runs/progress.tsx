import type { RunResult } from "../../client/runs.ts";
import { STEP_NAMES } from "../checkout/step-names.ts";

/** How far a result's checkout is, with the last line that it has printed. */
export function Progress({ progress }: RunResult) {
  if (!progress) return null;
  return (
    <small className="clip path" title={progress.text}>
      {STEP_NAMES[progress.step]} the project{progress.text ? `: ${progress.text}` : "…"}
    </small>
  );
}
