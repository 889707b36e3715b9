import type { RunPhase, RunResult, RunStep } from "../../client/runs.ts";

/** Keeps the `steps` of one agent's result. */
export class Timeline {
  private steps: RunStep[] = [];
  /** The step that this process has begun, and not yet ended. */
  private current?: RunStep;

  /** Goes on from the steps of an earlier process. */
  resume({ steps = [] }: RunResult): void {
    this.steps = steps;
  }

  /** Gives the steps so far. */
  enter(phase: RunPhase, state: RunResult): RunStep[] {
    const attempt = phase === "turn" || phase === "verify" ? state.attempts : undefined;
    if (this.current?.phase !== phase || this.current.attempt !== attempt) {
      this.endCurrent(state, phase === "turn");
      this.current = { phase, attempt, startedAt: new Date().toISOString() };
    }
    return [...this.steps, this.current];
  }

  end(result: RunResult): RunStep[] {
    this.endCurrent(result, false);
    return this.steps;
  }

  /** A result holds the output of its last `verify` only, so a step keeps that of an earlier one. */
  private endCurrent({ verify }: RunResult, keepsOutput: boolean): void {
    const { current } = this;
    if (!current) return;
    const verdict = current.phase === "verify" &&
      verify && { exitCode: verify.exitCode, output: keepsOutput ? verify.output : undefined };
    this.steps = [
      ...this.steps,
      { ...current, durationMs: Date.now() - Date.parse(current.startedAt), ...verdict },
    ];
    this.current = undefined;
  }
}
