import type { RunResult } from "../../client/runs.ts";

const STEPS = {
  fetch: "Fetching",
  clone: "Checking out",
  pull: "Pulling the image",
  setup: "Setting up",
  start: "Starting",
};

/** How far a result's checkout is, with the last line that it has printed. */
export function Progress({ progress }: RunResult) {
  if (!progress) return null;
  return (
    <small className="clip path" title={progress.text}>
      {STEPS[progress.step]}
      {progress.text ? `: ${progress.text}` : "…"}
    </small>
  );
}
