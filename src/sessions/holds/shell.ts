import type { Readable, Writable } from "node:stream";
import { ignore, onAbort } from "../../async/waiting.ts";
import type { ExitStatus, Program, Terminal, TerminalSize } from "../../environments/environment.ts";
import { secretsOf } from "../../launch/variables.ts";
import { messageOf, Refusal } from "../../rpc/errors.ts";
import type { Worker } from "../../workers/worker.ts";
import type { Session } from "../session.ts";
import type { Hold, Purpose } from "./holds.ts";

/** Takes the folder, and then the variables to remove. */
const START =
  'cd -- "$1" || exit; shift; unset -v OLDPWD "$@"; command -v bash >/dev/null && exec bash; exec sh';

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
  const credentials = credentialsOf(worker);
  const emptied = Object.fromEntries(credentials.map((name) => [name, ""]));
  const removable = credentials.filter((name) => /^[a-z_]\w*$/i.test(name));
  const command = ["/bin/sh", "-c", START, "sh", session.record.cwd, ...removable];
  let program: Program | Terminal;
  try {
    program = await (size
      ? environment.startTerminal(command, size, { ...emptied, TERM: "xterm-256color" })
      : environment.start(command, emptied));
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

/** The variables with the agent's keys or their stand-ins, which a person's tools would otherwise pick up. */
function credentialsOf({ agent, spec, environmentSpec }: Worker): string[] {
  const named = [...agent.credentials, ...agent.modelKeys.map(({ variable }) => variable)];
  const secrets = secretsOf(agent);
  return (
    Object.entries(environmentSpec?.variables ?? {})
      .filter(([name, value]) => named.includes(name) || secrets.some((secret) => value.includes(secret)))
      // The repository's own are for a shell too. So is a proxy's address, although it may hold a password.
      .filter(([name, value]) => spec.task?.env[name] !== value && !/_proxy$/i.test(name))
      .map(([name]) => name)
  );
}
