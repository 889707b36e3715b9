import type { Exit } from "../environments/local/processes/messages.ts";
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
    : { ...failure, fix: error?.message ?? "Run `acp-gateway check`.", isFixPrivate: true };
}

/** An agent's output may be about a session, so not even an admin gets another user's. */
export function failureFor({ name, admin }: User, { user, isFixPrivate, stderr, ...failure }: LastFailure) {
  const shown = { ...failure, at: new Date(failure.at).toISOString() };
  if (user === name) return { ...shown, stderr };
  return isFixPrivate && !admin
    ? { ...shown, fix: "The operator can see why with `acp-gateway check`." }
    : shown;
}
