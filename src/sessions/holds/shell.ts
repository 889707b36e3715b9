import type { Readable, Writable } from "node:stream";
import { ignore, onAbort } from "../../async/waiting.ts";
import type { ExitStatus, Program, Terminal, TerminalSize } from "../../environments/environment.ts";
import { withoutVariables } from "../../launch/variables.ts";
import { messageOf, Refusal } from "../../rpc/errors.ts";
import type { Session } from "../session.ts";
import type { Hold, Purpose } from "./holds.ts";

/** Takes the folder. */
const START = 'cd -- "$1" || exit; unset -v OLDPWD; command -v bash >/dev/null && exec bash; exec sh';

const PURPOSE: Purpose = {
  event: "shell",
  subject: { title: "A shell" },
  denial: ({ shell }) =>
    shell
      ? undefined
      : {
          rule: "policy.shell",
          message:
            "Shells are turned off, since they skip the rules on commands. The operator can set policy.shell: true.",
        },
};

export interface Shell {
  /** The shell is stopped when this ends. */
  hold: Hold;
  stdin: Writable;
  stdout: Readable;
  /** A terminal has none. */
  stderr?: Readable;
  exited: Promise<ExitStatus>;
  resize(size: TerminalSize): void;
}

/** Starts a shell in the session's folder: on a terminal of this size or, with none, on pipes. */
export async function openShell(
  session: Session,
  size: TerminalSize | undefined,
  signal: AbortSignal,
): Promise<Shell> {
  const hold = await session.holds.take(PURPOSE, signal);
  const { environment, worker, ended } = hold;
  const shell = ["/bin/sh", "-c", START, "sh", session.record.cwd];
  const { command, variables } = withoutVariables(worker.credentials, shell);
  let program: Program | Terminal;
  try {
    program = await (size
      ? environment.startTerminal(command, size, { ...variables, TERM: "xterm-256color" })
      : environment.start(command, variables));
  } catch (error) {
    ended.throwIfAborted();
    hold.release();
    throw new Refusal("environment_closed", `The shell cannot start: ${messageOf(error).slice(0, 500)}`);
  }
  const { stdin, stdout, exited } = program;
  const stderr = "stderr" in program ? program.stderr : undefined;
  // Input that comes after the exit has nowhere to go.
  stdin.on("error", ignore);
  onAbort(ended, async () => {
    await program.stop().catch(ignore);
    for (const pipe of [stdin, stdout, stderr]) pipe?.destroy();
  });
  return {
    hold,
    stdin,
    stdout,
    stderr,
    exited,
    resize: (next) => "resize" in program && program.resize(next),
  };
}
