/* A node's containers may run only while it holds its lease in the cluster. Each guest is told for how much longer. */

type Listener = (milliseconds: number | null) => void;

const listeners = new Set<Listener>();
let runUntil = Number.POSITIVE_INFINITY;

export function allowContainersFor(milliseconds: number | null): void {
  runUntil = performance.now() + (milliseconds ?? Number.POSITIVE_INFINITY);
  for (const listener of listeners) listener(milliseconds);
}

export function isPastDeadline(): boolean {
  return performance.now() >= runUntil;
}

/** Calls at once if there is a deadline, and whenever it moves. */
export function followDeadline(listener: Listener): Disposable {
  listeners.add(listener);
  if (Number.isFinite(runUntil)) listener(runUntil - performance.now());
  return { [Symbol.dispose]: () => void listeners.delete(listener) };
}
