import type { ExitStatus } from "../../environment.ts";

/* What the gateway and its helper process tell each other. `id` names one program. */

export interface Spawn {
  command: string;
  args: string[];
  cwd: string;
  env: Record<string, string>;
  /** It gets a socket to the gateway as descriptor 4. */
  hasControl: boolean;
  /** How many listening servers it may send, on Node's IPC channel at descriptor 3. */
  servers: number;
}

export type Order = Spawn & { id: number };

/** Programs with a marker may run until then, by `monotonicNow`. With null, for as long as they like. */
export type Deadline = { runUntil: number | null };

export const LAPSED = "this node has lost its lease in the cluster";

/** In milliseconds, on a clock that all of a machine's processes share. */
export function monotonicNow(): number {
  return Number(process.hrtime.bigint() / 1_000_000n);
}

export type Report = { id: number } & (
  | { type: "failed"; reason: string; isInterruption?: boolean }
  /** Comes with a socket, once each for stdin, stdout, stderr and any control socket. */
  | { type: "pipe" }
  | { type: "started"; pid: number }
  /** Comes with the server that the program sent on its channel. */
  | { type: "handle" }
  | ({ type: "exited" } & ExitStatus)
);
