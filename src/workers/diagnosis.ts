import { durationText } from "../../client/wording.ts";
import type { Backend, Exit } from "../environments/environment.ts";
import { hasSettings } from "../launch/task.ts";
import { isRefusal, messageOf, Refusal } from "../rpc/errors.ts";
import { stringOf } from "../rpc/message.ts";
import type { WorkerContext } from "./context.ts";
import { AgentFailure, explainExit } from "./failure.ts";
import { STDERR_TAIL_LENGTH } from "./process.ts";
import type { Worker } from "./worker.ts";

/** Why a worker has failed. */
export interface Verdict {
  error: Refusal;
  summary: string;
  /** What the failure counts toward. With none, the agent was not at fault. */
  phase?: "spare" | "start" | "run";
}

/** Says what has gone wrong with one worker, how to mend it, and whether its agent is to blame. */
export class Diagnosis {
  constructor(
    private readonly worker: Worker,
    private readonly backend: Backend,
    private readonly context: Pick<WorkerContext, "resources">,
  ) {}

  /** `hasLaunched`: its environment had opened. */
  ofStart(cause: unknown, hasLaunched: boolean): Verdict {
    const { worker, backend } = this;
    const summary = "it could not be started";
    const error =
      cause instanceof Refusal ? cause : this.failure(summary, worker.scrubber.scrub(messageOf(cause)));
    // Its image is missing, say, or its checkout. That still counts for a spare, or one would follow another for ever.
    if (!hasLaunched && (backend.runsImages || isRefusal(error, "checkout_failed")))
      return { error, summary, phase: this.isSpare ? "spare" : undefined };
    const isExcused = backend.wasInterruptedSince(worker.startedAt) || this.context.resources.wasExhausted();
    return { error, summary, phase: isExcused ? undefined : this.blame("start") };
  }

  ofSilence(method: string): Verdict {
    const { startTimeout, process } = this.worker;
    const summary = `it did not answer ${method} within ${durationText(startTimeout)}`;
    const fix = "If it is only slow, raise timeouts.start; else check that its command speaks ACP on stdio.";
    const error = this.failure(summary, fix, { stderr: process?.stderrTail });
    return { error, summary, phase: this.blame("start") };
  }

  ofVersion(spoken: unknown, wanted: unknown): Verdict {
    const summary = `it speaks ACP version ${stringOf(spoken).slice(0, 20)}, and the gateway speaks ${wanted}`;
    const error = this.failure(summary, `Install a release of it that speaks version ${wanted}.`);
    return { error, summary, phase: this.blame("start") };
  }

  ofExit(exit: Exit): Verdict {
    if (exit.interruption) {
      const fix = "The agent is not at fault. Send the request again.";
      return { error: this.failure(exit.interruption, fix, exit), summary: exit.interruption };
    }
    const summary = exit.signal ? `it was killed by ${exit.signal}` : `it exited with status ${exit.code}`;
    const started = this.worker.initializeResult !== undefined;
    const fix = explainExit({ ...exit, started }, this.worker.spec, this.backend.runsImages);
    const isShort = !exit.isOutOfMemory && this.context.resources.wasExhausted();
    const shortage = `The machine is short of memory, processes or disk space. ${fix ?? "Try again shortly."}`;
    const error = this.failure(summary, isShort ? shortage : fix, exit);
    const isExcused = isShort || (exit.isOutOfMemory && !this.isSpare);
    return { error, summary, phase: isExcused ? undefined : this.blame(started ? "run" : "start") };
  }

  private get isSpare(): boolean {
    return this.worker.state.type === "spare";
  }

  /** A start that may have failed of a repository's settings does not count, since the agent may work well with others. */
  private blame(phase: "start" | "run"): Verdict["phase"] {
    const { task } = this.worker.spec;
    if (this.isSpare) return "spare";
    return phase === "start" && task && hasSettings(task) ? undefined : phase;
  }

  private failure(summary: string, fix: string | undefined, exit: Partial<Exit> = {}): Refusal {
    const { agent, scrubber, initializeResult } = this.worker;
    const stderr = scrubber.scrubTail(exit.stderr ?? "", STDERR_TAIL_LENGTH).trim();
    const advice =
      fix ?? (initializeResult ? "Send the request again to start it afresh." : "Run `acp-gateway check`.");
    return new AgentFailure(agent.name, summary, advice, { code: null, signal: null, ...exit, stderr });
  }
}
