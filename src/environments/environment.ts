import type { Stats } from "node:fs";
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
  /** Programs see an image's system and variables in place of this machine's, and all of `limits` is enforced. */
  readonly runsImages: boolean;
  /** For the gateway's own git, which runs no program of an agent's, and would be too slow in containers. A local backend gives itself. */
  readonly local: LocalBackend;
  /** A new private folder that its environments can be given. The caller removes it. */
  makeTemp(): Promise<string>;
  open(spec: EnvironmentSpec, hooks?: Hooks): Promise<Environment>;
  /** Whether a program has failed for a reason that lay with the gateway, since this `performance.now()`. */
  wasInterruptedSince(time: number): boolean;
  /** Call it when the gateway stops, once every environment is closed. */
  close?(): void;
}

/** A backend whose programs are processes of this machine. */
export interface LocalBackend extends Backend {
  /** The words with which a program of the gateway's, such as git, can itself start a command under this spec. */
  commandLine(spec: EnvironmentSpec, command: string[]): string[];
}

/** What an environment calls on the gateway's side. */
export interface Hooks {
  /** A program has connected to one of the spec's `ports`. */
  onConnection?(port: number, connection: Connection): void;
  /** A line about a step that takes long, such as the pull of an image. */
  onProgress?(text: string): void;
  /** Gives up on opening it. */
  signal?: AbortSignal;
}

/** As much of a socket as Node's HTTP server needs. */
export interface Connection extends Duplex {
  setTimeout(milliseconds: number): unknown;
  destroySoon(): void;
}

/** Plain data. Paths are the same inside and outside. */
export interface EnvironmentSpec {
  /** Without it, or with the backend `off`, programs reach all that the gateway does. */
  files?: Files;
  cwd: string;
  /** Nothing of the gateway's is inherited. An image's own lie under these, and `$PATH` in PATH stands for the image's. */
  variables: Record<string, string>;
  /** Where the backend runs images. Default: the config's `containers.image`. */
  image?: string;
  limits?: Limits;
  /** Where the network is isolated: the ports of its loopback that lead to the gateway. */
  ports?: number[];
  /**
   * How long a local sandbox lasts. Each program usually gets one of its own, which ends with it. With `first program`,
   * later ones join that of the first, and with `closed` it stays, as a container does, with what a program leaves running.
   */
  lastsUntil?: "first program" | "closed";
  /**
   * The gateway's data folder. Give it for whatever a user can influence: only then are daemons and background jobs
   * found, and ended when that gateway is killed or loses its lease.
   */
  owner?: string;
  /** It runs the gateway's own tools, so a daemon that they start, such as git's credential cache, may stay. */
  keepsDaemons?: boolean;
}

export interface Limits {
  /** For each process. `cpu` is in milliseconds. */
  cpu?: number;
  openFiles?: number;
  /** For all of them together, where the backend runs images. Elsewhere the caller must watch `usage`. */
  memory?: number;
  cpus?: number;
  processes?: number;
}

/** What programs see besides the system's own files. */
export interface Files {
  /** Folders to write in, which no agent can replace with links. */
  own: string[];
  /** One more, which another program of the user's could replace with a link. The backend grants only the real one. */
  swappable?: string;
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
  /** `variables` are added to the spec's. */
  start(command: string[], variables?: Record<string, string>): Promise<Program>;
  /** The same, on a pseudo-terminal. Like `connect`, it needs a spec with `lastsUntil`. */
  startTerminal(command: string[], size: TerminalSize, variables?: Record<string, string>): Promise<Terminal>;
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

export interface TerminalSize {
  columns: number;
  rows: number;
}

export interface Terminal extends Pick<Program, "stdin" | "stdout" | "exited" | "stop"> {
  resize(size: TerminalSize): void;
}

/** What a program that has this variable leaves running, and all that this starts later, is no job for `watchJobs`. */
export const SERVICE_VARIABLE = "ACP_GATEWAY_SERVICE";

/** How long an agent is given to leave by itself, once its stdin has closed. */
export const STDIN_GRACE = 1000;

export interface ExitStatus {
  code: number | null;
  signal: NodeJS.Signals | null;
  /** Why the gateway's side ended it. The program is then not at fault, and its status means nothing. */
  interruption?: string;
  /** It was killed, because its environment had reached `limits.memory`. */
  isOutOfMemory?: boolean;
}

export type Exit = ExitStatus & { stderr: string };

export interface Usage {
  /** Threads and zombies too, as the kernel's limits count them. */
  tasks: number;
  /** In bytes. Mapped files are left out: every copy of a program shares them, and the kernel can drop them. */
  memory: number;
  /** They are another machine's, so they cause no shortage on the gateway's. */
  isElsewhere?: boolean;
  /** The bytes in its own /dev/shm. They are memory, which no process need hold. */
  sharedMemory(): number;
  /** To anything, by the processes that still run and the children that they have waited for. */
  bytesWritten(): Promise<number>;
  /** Deleted ones included. */
  openFiles(): Promise<OpenFile[]>;
}

export type OpenFile = Pick<Stats, "dev" | "ino" | "nlink" | "size" | "blocks" | "ctimeMs" | "birthtimeMs">;
