/* What the gateway and its helper process tell each other. `id` names one program. */

export interface Program {
  command: string;
  args: string[];
  cwd: string;
  /** Its whole environment. */
  env: Record<string, string>;
}

export interface ExitStatus {
  code: number | null;
  signal: NodeJS.Signals | null;
  /** Why the gateway's side ended it. The program is then not at fault, and its status means nothing. */
  interruption?: string;
}

export type Exit = ExitStatus & { stderr: string };

/** With `channel`, the program gets Node's IPC channel as its fourth descriptor. */
export type Order = Program & { id: number; channel: boolean };

/** Programs with a marker may run until then, by `monotonicNow`. With null, for as long as they like. */
export type Deadline = { runUntil: number | null };

/** In milliseconds, on a clock that all of a machine's processes share. */
export function monotonicNow(): number {
  return Number(process.hrtime.bigint() / 1_000_000n);
}

export type Report = { id: number } & (
  | { type: "failed"; reason: string; isInterruption?: boolean }
  /** Comes with a socket, three times: for stdin, stdout and stderr. */
  | { type: "pipe" }
  | { type: "started"; pid: number }
  /** Comes with a handle that the program sent on its channel. */
  | { type: "handle" }
  | ({ type: "exited" } & ExitStatus)
);
