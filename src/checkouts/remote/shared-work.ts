import { ignore, unlessAborted } from "../../async/waiting.ts";

type OnOutput = (output: string) => void;
type Work = (signal: AbortSignal, onOutput: OnOutput) => Promise<void>;

interface Run {
  hasStarted?: true;
  stop: AbortController;
  callers: Set<{ onOutput: OnOutput }>;
  done: Promise<void>;
}

/** Work that runs once at a time, for all who ask together. It stops when the last of them has left. */
export class SharedWork {
  private latest?: Run;

  async join(work: Work, signal: AbortSignal, onOutput: OnOutput = ignore): Promise<void> {
    const run = this.joinable() ?? this.queue(work);
    const caller = { onOutput };
    run.callers.add(caller);
    try {
      await unlessAborted(run.done, signal);
    } finally {
      run.callers.delete(caller);
      if (run.callers.size === 0) run.stop.abort(signal.reason);
    }
  }

  /** A caller counts on what happened before its call, which a run that has started may have missed. */
  private joinable(): Run | undefined {
    const run = this.latest;
    return run?.hasStarted || run?.stop.signal.aborted ? undefined : run;
  }

  private queue(work: Work): Run {
    const start = () => {
      run.hasStarted = true;
      return work(run.stop.signal, (output) => {
        for (const caller of run.callers) caller.onOutput(output);
      });
    };
    const before = this.latest?.done.catch(ignore) ?? Promise.resolve();
    const run: Run = { stop: new AbortController(), callers: new Set(), done: before.then(start) };
    this.latest = run;
    return run;
  }
}
