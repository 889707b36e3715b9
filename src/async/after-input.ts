let waiting: (() => void)[] = [];

/**
 * Runs the work once this turn of the event loop has read all its input. Unlike with `setImmediate`, work
 * that is added meanwhile joins the same round, so a batch is closed and committed with no turn between.
 */
export function afterInput(work: () => void): void {
  if (waiting.push(work) === 1) setImmediate(runWaiting);
}

function runWaiting(): void {
  for (const work of waiting) work();
  waiting = [];
}
