import { ignore } from "./waiting.ts";

/** Runs costly work for one caller at a time. Those who wait together share a pass, which starts after their calls. */
export function sharedPass<T>(work: () => Promise<T>): () => Promise<T> {
  let next: Promise<T> | undefined;
  let last: Promise<unknown> = Promise.resolve();
  return () => {
    next ??= last.then(() => {
      next = undefined;
      return work();
    });
    last = next.catch(ignore);
    return next;
  };
}
