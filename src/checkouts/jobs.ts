import { onAbort } from "../async/waiting.ts";

/** The work that is under way on one checkout, so that its deletion can end it all. */
export class Jobs {
  private readonly running = new Map<AbortController, Promise<unknown>>();
  private stopped?: Error;

  get isEmpty(): boolean {
    return this.running.size === 0;
  }

  /** The work's signal aborts with the caller's, or at `stop`. */
  async run<T>(signal: AbortSignal | undefined, work: (stop: AbortSignal) => Promise<T>): Promise<T> {
    if (this.stopped) throw this.stopped;
    signal?.throwIfAborted();
    const stop = new AbortController();
    using _watch = onAbort(signal, (reason) => stop.abort(reason));
    const done = work(stop.signal);
    this.running.set(stop, done);
    return await done.finally(() => this.running.delete(stop));
  }

  /** Ends all of it, and starts no more. */
  async stop(reason: Error): Promise<void> {
    this.stopped = reason;
    this.interrupt(reason);
    await Promise.allSettled(this.running.values());
  }

  /** Ends what is under way, and lets new work start. */
  interrupt(reason: Error): void {
    for (const job of this.running.keys()) job.abort(reason);
  }
}
