import { CircleCheck, CircleMinus, CircleX, LoaderCircle } from "lucide-react";
import type { Run, RunResult, RunStep } from "../../client/runs.ts";
import { Output } from "../content/output.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { duration } from "../parts/duration.ts";
import { Progress } from "./progress.tsx";

const MARKS = {
  running: <LoaderCircle className="muted spin" role="img" aria-label="Running" />,
  done: <CircleCheck className="good" role="img" aria-label="Done" />,
  failed: <CircleX className="bad" role="img" aria-label="Failed" />,
  stopped: <CircleMinus className="muted" role="img" aria-label="Cut short" />,
};

/** The phases and attempts of one agent's part, from the queue on. */
export function Steps({ run, result }: { run: Run; result: RunResult }) {
  const { phase, attempts, steps = [], verify } = result;
  const leftAt = run.startedAt ?? run.endedAt;
  const durationMs = leftAt === undefined ? undefined : Date.parse(leftAt) - Date.parse(run.createdAt);
  const all: RunStep[] = [{ phase: "queued", startedAt: run.createdAt, durationMs }, ...steps];
  // A quick phase is not stored before the next, and a run that a restart has put back waits again.
  if (phase && all.at(-1)?.phase !== phase) all.push({ phase, attempt: attempts, startedAt: "" });
  // It left the queue, and its agent did not start.
  if (!phase && run.startedAt && steps.length === 0) all.push({ phase: "turn", startedAt: run.startedAt });
  const last = phase ? all.at(-1) : lastStepOf(all, result);
  const lastVerify = all.findLast((step) => step.exitCode !== undefined);
  return (
    <ol className="steps" aria-label="Steps">
      {all.map((step, index) => {
        const output = step.output ?? (step === lastVerify ? verify?.output : undefined);
        const line = (
          <>
            {MARKS[stateOf(step, step === last ? result : undefined)]}
            <span className="grow">{nameOf(step)}</span>
            <small>{step.durationMs !== undefined && duration(step.durationMs)}</small>
          </>
        );
        return (
          <li key={index}>
            {output ? (
              <Fold summary={line} startsOpen={step === lastVerify && step.exitCode !== 0}>
                <Output text={output.trimEnd()} />
              </Fold>
            ) : (
              <div className="row">{line}</div>
            )}
          </li>
        );
      })}
      {result.progress && (
        <li>
          <Progress {...result} />
        </li>
      )}
    </ol>
  );
}

function nameOf({ phase, attempt = 1, exitCode }: RunStep): string {
  if (phase === "turn") return `Attempt ${attempt}`;
  if (phase === "verify" && exitCode !== undefined)
    return exitCode ? `Verify failed with status ${exitCode}` : "Verify passed";
  return {
    queued: "In the queue",
    checkout: "Checkout and setup",
    verify: "Review of the changes",
    push: "Push",
  }[phase];
}

/** The step at which a result has failed or was cancelled. After a turn that ends badly, its changes are still reviewed. */
function lastStepOf(steps: RunStep[], { stopReason }: RunResult): RunStep | undefined {
  const isReviewOnly =
    steps.at(-1)?.phase === "verify" && stopReason !== "end_turn" && stopReason !== "cancelled";
  return steps.at(isReviewOnly ? -2 : -1);
}

/** `ending` is the result, if it has got no further than this step. */
function stateOf({ exitCode, durationMs }: RunStep, ending?: RunResult): keyof typeof MARKS {
  if (ending?.phase) return "running";
  if (exitCode || ending?.outcome === "failed") return "failed";
  return durationMs === undefined || ending?.outcome === "cancelled" ? "stopped" : "done";
}
