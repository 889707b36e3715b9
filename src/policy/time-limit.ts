import { createContext, Script } from "node:vm";

let runner: { script: Script; context: { work?: () => void } } | undefined;

/** Runs synchronous work, and stops it wherever it is when the time is up. Only `vm` can do that. */
export function finishesWithin(milliseconds: number, work: () => void): boolean {
  runner ??= { script: new Script("work()"), context: createContext() };
  let finished = false;
  runner.context.work = () => {
    work();
    finished = true;
  };
  try {
    runner.script.runInContext(runner.context, { timeout: milliseconds });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
  }
  return finished;
}
