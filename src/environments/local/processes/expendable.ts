import { readFileSync, writeFileSync } from "node:fs";
import { attempt } from "../../../async/slices.ts";

const SCORE = "/proc/self/oom_score_adj";
const FIRST_TO_GO = "1000";

/**
 * When memory runs out, the kernel kills a program that was started in here, and not the gateway. The score is
 * inherited, and to set it after the start would miss the program's first children.
 */
export function asExpendable<T>(start: () => T): T {
  const own = swapScore(FIRST_TO_GO);
  try {
    return start();
  } finally {
    if (own !== undefined) swapScore(own);
  }
}

/** Gives the score as it was, or undefined on a system that has none. */
function swapScore(score: string): string | undefined {
  return attempt(() => {
    const old = readFileSync(SCORE, "latin1");
    writeFileSync(SCORE, score);
    return old;
  });
}
