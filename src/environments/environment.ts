import type { Stats } from "node:fs";
import type { Server } from "node:net";
import type { Duplex, Readable, Writable } from "node:stream";

/* An environment is where programs run. This file is all that the rest of the gateway knows of how they do. */

/** One way to make environments, such as bubblewrap. `backends.ts` lists them. */
export interface Backend {
  /** As `sandbox` in the config has it. */
  readonly name: string;
  /** Each environment has a loopback of its own, and no other network. */
  readonly isolatesNetwork: boolean;
  /** It can hide a file inside a writable folder, which masks need. */
  readonly canMask: boolean;
  /** `onEgress` gets the server that listens on the spec's `egressPort`. */
  open(spec: EnvironmentSpec, onEgress?: (server: Server) => void): Promise<Environment>;
  /** The words with which a program of the gateway's, such as git, can itself start a command under this spec. */
  commandLine(spec: EnvironmentSpec, command: string[]): string[];
  /** Whether a program has failed for a reason that lay with the gateway, since this `performance.now()`. */
  wasInterruptedSince(time: number): boolean;
}

/** Plain data. Paths are the same inside and outside. */
export interface EnvironmentSpec {
  /** Without it, or with the backend `off`, programs reach all that the gateway does. */
  files?: Files;
  cwd: string;
  /** All of them: nothing is inherited. */
  variables: Record<string, string>;
  /** For each process. `cpu` is in milliseconds. */
  limits?: { cpu?: number; openFiles?: number };
  /** Where the network is isolated: the port of its loopback that leads to the gateway. */
  egressPort?: number;
  /** With an `egressPort`, `connect` works only if this is set. That costs one more process. */
  acceptsConnections?: boolean;
  /**
   * The gateway's data folder. Give it for whatever a user can influence: only then are daemons and background jobs
   * found, and ended when that gateway is killed or loses its lease.
   */
  owner?: string;
  /** It runs the gateway's own tools, so a daemon that they start, such as git's credential cache, may stay. */
  keepsDaemons?: boolean;
}

/** What programs see besides the system's own files. */
export interface Files {
  /** Folders to write in, which no agent can replace with links. */
  own: string[];
  /** What the config adds. These are granted inside a hidden folder too. */
  write: string[];
  read: string[];
  /** What it runs. The backend adds what that needs, such as its interpreter and packages. */
  command?: Command;
  /** What its tools need to read. Like the command's needs, these never open a hidden folder or the whole home. */
  tools?: string[];
  hide: string[];
  masks?: Mask[];
  /** A private folder, which is also shown as /tmp where the backend can. */
  temp: string;
  /** What would be writable can only be read. */
  isReadOnly?: boolean;
}

export interface Command {
  program: string;
  cwd: string;
  /** What its command line and variables name. Those that are not files are ignored. */
  files: string[];
  searchPath: string;
}

/** A secret file in the workspace. It cannot be opened or, with a `replacement`, shows what that file holds. */
export interface Mask {
  path: string;
  replacement?: string;
}

export interface Environment {
  /** `variables` are added to the spec's. With an `egressPort`, only one program can be started. */
  start(command: string[], variables?: Record<string, string>): Promise<Program>;
  /** Opens a connection to a port of the loopback that its programs see. */
  connect(port: number): Promise<Duplex>;
  /** What its programs, and all that they have started, hold now. Calls in the same tick share one count. */
  usage(): Promise<Usage>;
  /** Gives a check for whether a command that is started from now on, such as a build or a server, still runs. */
  watchJobs(): () => Promise<boolean>;
  /** Asks all that runs in it to stop, and kills what does not. Resolves when that is gone. */
  close(): Promise<void>;
  /** The same, with no time to tidy up. */
  kill(): Promise<void>;
}

export interface Program {
  /** What an operator would look it up by. It is for the log alone. */
  readonly id: number | string;
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  readonly exited: Promise<ExitStatus>;
  /** Ends it and its children, but for daemons. */
  stop(): Promise<void>;
}

/** How long an agent is given to leave by itself, once its stdin has closed. */
export const STDIN_GRACE = 1000;

export interface ExitStatus {
  code: number | null;
  signal: NodeJS.Signals | null;
  /** Why the gateway's side ended it. The program is then not at fault, and its status means nothing. */
  interruption?: string;
}

export type Exit = ExitStatus & { stderr: string };

export interface Usage {
  /** Threads and zombies too, as the kernel's limits count them. */
  tasks: number;
  /** In bytes. Mapped files are left out: every copy of a program shares them, and the kernel can drop them. */
  memory: number;
  /** The bytes in its own /dev/shm. They are memory, which no process need hold. */
  sharedMemory(): number;
  /** To anything, by the processes that still run and the children that they have waited for. */
  bytesWritten(): Promise<number>;
  /** Deleted ones included. */
  openFiles(): Promise<Stats[]>;
}
