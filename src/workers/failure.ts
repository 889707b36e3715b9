import { constants } from "node:os";
import { durationText } from "../../client/wording.ts";
import type { Exit } from "../environments/environment.ts";
import { explainOutOfMemory, namedLimitsOf } from "../launch/limits.ts";
import type { LaunchSpec } from "../launch/spec.ts";
import { hasSettings } from "../launch/task.ts";
import { Refusal } from "../rpc/errors.ts";
import type { User } from "../users/user.ts";

const LAST_WORDS_LENGTH = 1000;

/** A worker died, or would not start. The exit's stderr must have been scrubbed. */
export class AgentFailure extends Refusal {
  readonly lastWords: string;

  constructor(
    agent: string,
    summary: string,
    readonly fix: string,
    { code: exitCode, signal, stderr }: Exit,
  ) {
    const lastWords = stderr.slice(-LAST_WORDS_LENGTH);
    const output = lastWords && `\nIts last output:\n${lastWords}`;
    super("agent_exited", `The agent "${agent}" failed: ${summary}. ${fix}${output}`, {
      agent,
      exitCode,
      signal,
      stderr,
    });
    this.lastWords = lastWords;
  }
}

/** A sentence that names the likely fix, where there is one. `started`: the agent had answered `initialize`. */
export function explainExit(
  exit: Exit & { started: boolean },
  spec: LaunchSpec,
  runsImages = false,
): string | undefined {
  const { agent, backend, task } = spec;
  if (exit.isOutOfMemory) return explainOutOfMemory(namedLimitsOf(spec));
  const key = `agents.${agent.name}`;
  const { cpu, openFiles } = agent.limits;
  // A wrapper, such as bubblewrap or a shell, reports a signal as 128 plus its number.
  if (cpu !== undefined && (exit.signal === "SIGXCPU" || exit.code === 128 + constants.signals.SIGXCPU)) {
    return `It used up its ${durationText(cpu)} of CPU time. To allow more, raise ${key}.limits.cpu.`;
  }
  if (openFiles !== undefined && /EMFILE|too many open files/i.test(exit.stderr)) {
    return `It reached its limit of ${openFiles} open files. To allow more, raise ${key}.limits.openFiles.`;
  }
  if (exit.started) return undefined;
  if (/^prlimit: /m.test(exit.stderr)) {
    return `The system refused its limits. Lower them under ${key}.limits.`;
  }
  const settings = task && hasSettings(task) && `repositories.${task.repository}`;
  if (runsImages)
    return `It failed to start in its container. Check that the image${settings ? ` and the other keys of ${settings}` : ""} suit it.`;
  if (settings)
    return `It failed to start in its task's environment. Check that the keys of ${settings} suit it.`;
  if (backend === "off") return undefined;
  return (
    `It failed to start while confined by ${backend}. If it needs a file outside its workspace, home and ` +
    `installation, add the path to ${key}.sandbox.read, or to ${key}.sandbox.write if it writes there.`
  );
}

export interface LastFailure {
  at: number;
  /** Whose worker it was. */
  user: string;
  cause: string;
  fix: string;
  /** The fix may name the user's own folders. */
  isFixPrivate: boolean;
  stderr?: string;
}

export function lastFailureOf(user: string, cause: string, error?: Refusal): LastFailure {
  const failure = { at: Date.now(), user, cause };
  return error instanceof AgentFailure
    ? { ...failure, fix: error.fix, isFixPrivate: false, stderr: error.lastWords || undefined }
    : { ...failure, fix: error ? causeOf(error) : "Run `acp-gateway check`.", isFixPrivate: true };
}

/** Without the output of a `start` that follows it, which is only for the session's owner. */
export function causeOf({ reason, message }: Refusal): string {
  return reason === "setup_failed" ? (message.split("\n")[0] ?? "") : message;
}

/** An agent's output may be about a session, so not even an admin gets another user's. */
export function failureFor({ name, admin }: User, { user, isFixPrivate, stderr, ...failure }: LastFailure) {
  const shown = { ...failure, at: new Date(failure.at).toISOString() };
  if (user === name) return { ...shown, stderr };
  return isFixPrivate && !admin
    ? { ...shown, fix: "The operator can see why with `acp-gateway check`." }
    : shown;
}
