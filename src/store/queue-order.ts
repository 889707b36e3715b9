let last = 0;

/** What orders the rows of a queue: the time in microseconds, made to rise with each call, so that a burst keeps its order. */
export function nextQueueOrder(): number {
  last = Math.max(last + 1, Date.now() * 1000);
  return last;
}
