import type { ExitStatus, OpenFile, TerminalSize, Usage } from "../environment.ts";

/*
 * The guest is the gateway's program inside an environment. Its one connection to the gateway carries channels. The
 * gateway opens `call/NAME`, which takes and gives JSON, and `stdin/ID`, `stdout/ID`, `stderr/ID` and `socket/ID`.
 * Programs can tamper with the guest, so the gateway trusts it no more than them.
 */

/** Where a guest in a container dials: a Unix socket's path, or `tcp://TOKEN@HOST:PORT`. Without it, its stdin is the connection. */
export const ADDRESS_VARIABLE = "ACP_GATEWAY_GUEST";

export interface Start {
  /** The gateway's own number for the program. */
  id: number;
  command: string[];
  cwd: string;
  /** They go on top of the guest's own. */
  variables: Record<string, string>;
  terminal?: TerminalSize;
}

export interface Calls {
  start(order: Start): Promise<void>;
  exited(id: number): Promise<ExitStatus>;
  stop(id: number): Promise<void>;
  resize(id: number, size: TerminalSize): void;

  /** For each connection that a program makes to one of these, the guest opens a channel with the port as its name. */
  listen(ports: number[]): Promise<void>;
  dial(id: number, port: number): Promise<void>;

  /* These are about all else that runs in a container. */
  usage(): Promise<Pick<Usage, "tasks" | "memory"> & { sharedMemory: number }>;
  bytesWritten(): Promise<number>;
  openFiles(): Promise<OpenFile[]>;
  /** Gives the time, for `hasJob`. */
  now(): Promise<number>;
  hasJob(since: number): Promise<boolean>;
  terminate(): Promise<void>;
  /** The container ends after this many milliseconds, unless this is called again. */
  allowFor(milliseconds: number | null): void;
  exists(file: string): boolean;
}
