import { stripVTControlCharacters } from "node:util";
import type { RunResult } from "../../client/runs.ts";
import type { Params } from "../rpc/message.ts";

/* What a run tells its agent, besides the task. */

const RESUMED =
  "[The gateway was restarted while you worked on the task below, and that cut your turn short. The files are as you " +
  "left them, and a command that was running may be half done. See what has been done, and finish the task.]\n\n";

export function blocksOf(prompt: string | Params[]): Params[] {
  return typeof prompt === "string" ? [{ type: "text", text: prompt }] : prompt;
}

/** `fault` is what the turn which was cut short had to mend. */
export function resumePrompt(task: string | Params[], fault?: string): Params[] {
  return [{ type: "text", text: RESUMED + (fault ? `${fault}\n\nThe task:\n` : "") }, ...blocksOf(task)];
}

export function mendPrompt(fault: string): Params[] {
  return blocksOf(`${fault}\nFind the cause and mend it. Do not weaken or skip the checks.`);
}

/** What is wrong with the work so far, if the agent can mend it. */
export function faultIn({ changes, verify }: RunResult): string | undefined {
  const { code, message } = changes?.refusal ?? {};
  if (code === "unfinished_merge" || code === "push_rejected")
    return `Your work cannot be pushed as it is. The gateway's reason:\n<output>\n${message}\n</output>`;
  if (!verify?.exitCode) return undefined;
  return (
    `The repository's checks were run on your work, and failed with status ${verify.exitCode}. This is the end of their output:\n` +
    `<output>\n${stripVTControlCharacters(verify.output).trimEnd()}\n</output>`
  );
}
