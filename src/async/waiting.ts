export { Deferred } from "../../client/waiting.ts";

/** Calls back when the signal aborts, or at once if it has. Disposing of the result stops that. */
export function onAbort(signal: AbortSignal | undefined, listener: (reason: unknown) => void): Disposable {
  const call = () => listener(signal?.reason);
  if (signal?.aborted) call();
  else signal?.addEventListener("abort", call);
  return { [Symbol.dispose]: () => signal?.removeEventListener("abort", call) };
}

/** Aborts with `timeoutReason()` when the time is up, or along with `parent`, until it is disposed of. */
export class Deadline extends AbortController implements Disposable {
  readonly timer: NodeJS.Timeout;
  private readonly following: Disposable;

  constructor(milliseconds: number, timeoutReason: () => unknown, parent?: AbortSignal) {
    super();
    this.timer = setTimeout(() => this.abort(timeoutReason()), asDelay(milliseconds));
    this.following = onAbort(parent, (reason) => this.abort(reason));
  }

  [Symbol.dispose](): void {
    clearTimeout(this.timer);
    this.following[Symbol.dispose]();
  }
}

/** Stops waiting when the signal aborts. The work itself goes on. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const watch = onAbort(signal, reject);
    work.then(resolve, reject).finally(watch[Symbol.dispose]);
  });
}

/** Tells whether the work ended, one way or the other, within the time. */
export function endsWithin(work: Promise<unknown>, milliseconds: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, asDelay(milliseconds), false);
    const ended = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(ended, ended);
  });
}

/** On the global timer, which a test's fake clock can drive. */
export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A timer fires at once when its delay is past 2³¹ ms, about 25 days. */
export function asDelay(milliseconds: number): number {
  return Math.min(milliseconds, 2 ** 31 - 1);
}

export function ignore(): void {}
