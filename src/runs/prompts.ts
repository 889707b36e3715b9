import type { CommandResult } from "../../client/checkouts.ts";
import type { Params } from "../rpc/message.ts";

/* What a run tells its agent, besides the task. */

const RESUMED =
  "[The gateway was restarted while you worked on the task below, and that cut your turn short. The files are as you " +
  "left them, and a command that was running may be half done. See what has been done, and finish the task.]\n\n";

export function blocksOf(prompt: string | Params[]): Params[] {
  return typeof prompt === "string" ? [{ type: "text", text: prompt }] : prompt;
}

/** `failed` is the `verify` that the turn which was cut short had to mend. */
export function resumePrompt(task: string | Params[], failed?: CommandResult): Params[] {
  const report = failed ? `${verifyReport(failed)}\n\nThe task:\n` : "";
  return [{ type: "text", text: RESUMED + report }, ...blocksOf(task)];
}

export function mendPrompt(failed: CommandResult): Params[] {
  return blocksOf(`${verifyReport(failed)}\nFind the cause and mend it. Do not weaken or skip the checks.`);
}

function verifyReport({ exitCode, output }: CommandResult): string {
  return (
    `The repository's checks were run on your work, and failed with status ${exitCode}. This is the end of their output:\n` +
    `<output>\n${output.trimEnd()}\n</output>`
  );
}
