/** Both are in milliseconds. */
export interface Timeouts {
  /** How long a request waits for a gateway that is away, before it fails. 60 s by default. */
  offlineTimeout?: number;
  /** How long a socket may be silent before it is replaced. 40 s by default. */
  silenceTimeout?: number;
}

const FIRST_PAUSE = 100;
const LONGEST_PAUSE = 5000;

export function withDefaults({
  offlineTimeout = 60_000,
  silenceTimeout = 40_000,
}: Timeouts): Required<Timeouts> {
  return { offlineTimeout, silenceTimeout };
}

/** A promise that is settled from outside. Nobody need be waiting when it rejects. */
export class Deferred<T = void> {
  resolve!: (value: T) => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });

  constructor() {
    this.promise.catch(() => {});
  }
}

/** Waits longer after each failure, with jitter so that clients do not all return at once. Ends early on abort. */
export function backOff(failures: number, signal?: AbortSignal): Promise<void> {
  const longest = Math.min(FIRST_PAUSE * 2 ** failures, LONGEST_PAUSE);
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, longest * (0.5 + Math.random() / 2));
    signal?.addEventListener("abort", end);
    if (signal?.aborted) end();
  });
}

export async function within<T>(milliseconds: number, promise: Promise<T>, late: () => unknown): Promise<T> {
  const timeout = new Deferred<never>();
  const timer = setTimeout(() => timeout.reject(late()), milliseconds);
  return Promise.race([promise, timeout.promise]).finally(() => clearTimeout(timer));
}
