import { constants } from "node:os";
import { finished } from "node:stream/promises";
import type { CommandResult } from "../../client/checkouts.ts";
import { durationText } from "../../client/wording.ts";
import { endsWithin, ignore, unlessAborted } from "../async/waiting.ts";
import { type Environment, SERVICE_VARIABLE } from "../environments/environment.ts";
import { explainOutOfMemory, type NamedLimits } from "../launch/limits.ts";
import { scriptOf } from "../launch/script.ts";
import { withoutVariables } from "../launch/variables.ts";
import { Refusal } from "../rpc/errors.ts";
import type { Scrubber } from "./scrub.ts";

/** As timeout(1) has it. */
const TIMED_OUT = 124;
const TAIL_LENGTH = 64 * 1024;
const CUT = "[The beginning is left out.]\n";
const IN_AN_ERROR = 5000;
/** How long the output may stay open after the exit. A daemon that the script left can hold it for ever. */
const LAST_WORDS_GRACE = 500;

/** The script comes on stdin, since other users can read a command line. */
const RUN = `script="$TMPDIR/$0-script"; command -p cat > "$script"; cd "$1" && shift && exec "$@" "$script" < /dev/null >&2`;

/** An open environment, and what the scripts that run in it have in common. */
export interface ScriptPlace {
  environment: Environment;
  runsImages: boolean;
  folder: string;
  limits: NamedLimits;
  scrubber: Scrubber;
  /** The variables of the environment that are for its agent alone. */
  withheld?: string[];
  /** For each script, in milliseconds. */
  timeout: number;
  signal: AbortSignal;
}

/**
 * Runs one of a repository's scripts to its end, or to the time limit. What it leaves running, also then, ends with the
 * environment. `onOutput` gets the end of the output as that grows.
 */
export async function runScript(
  { environment, runsImages, folder, limits, scrubber, withheld = [], timeout, signal }: ScriptPlace,
  name: "setup" | "start" | "verify",
  script: string,
  onOutput?: (tail: string) => void,
): Promise<CommandResult> {
  const { interpreter, text } = scriptOf(script, runsImages);
  const { command, variables } = withoutVariables(withheld, [
    "/bin/sh",
    "-c",
    RUN,
    name,
    folder,
    ...interpreter,
  ]);
  if (name === "start") variables[SERVICE_VARIABLE] = "1";
  const { stdin, stdout, stderr, exited } = await unlessAborted(
    environment.start(command, variables),
    signal,
  );
  let tail = "";
  const output = () => (tail.length < TAIL_LENGTH ? "" : CUT) + scrubber.scrubTail(tail, TAIL_LENGTH);
  const collect = (part: string) => {
    tail = (tail + part).slice(-TAIL_LENGTH);
    onOutput?.(output());
  };
  stdout.resume();
  stderr.setEncoding("utf8").on("data", collect);
  stdin.end(text);
  try {
    if (!(await unlessAborted(endsWithin(exited, timeout), signal))) {
      const reason = `${name} was stopped after ${durationText(timeout)}. Try again, or raise timeouts.checkout.`;
      const hint = name === "start" ? " It must end by itself, so start its servers in the background." : "";
      return { exitCode: TIMED_OUT, output: `${output()}\n${reason}${hint}\n` };
    }
    const { code, signal: killer, interruption, isOutOfMemory } = await exited;
    if (interruption) throw new Error(interruption);
    // Nobody reads what a good `start` has printed, and its daemons keep the pipe open.
    if (code !== 0 || name !== "start")
      await endsWithin(finished(stderr, { writable: false }).catch(ignore), LAST_WORDS_GRACE);
    const exitCode = code ?? 128 + constants.signals[killer ?? "SIGKILL"];
    return { exitCode, output: isOutOfMemory ? `${output()}\n${explainOutOfMemory(limits)}\n` : output() };
  } finally {
    // The pipe stays open and is drained, or a daemon would die of its next line.
    stderr.off("data", collect).resume();
  }
}

/** For a session whose worker cannot start. */
export function startFailed(repository: string, { exitCode, output }: CommandResult): Refusal {
  const message =
    `The start script of "${repository}" ended with status ${exitCode}. Mend what it runs, or have the operator ` +
    `mend repositories.${repository}.start.\n${output.slice(-IN_AN_ERROR)}`;
  return new Refusal("setup_failed", message.trim(), { exitCode, output });
}
