import { lstat, rmdir, unlink } from "node:fs/promises";
import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { sizeText } from "../../client/wording.ts";
import { endsWithin, ignore, unlessAborted } from "../async/waiting.ts";
import { findSystemProgram } from "../files/programs.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Backend, EnvironmentSpec, Program } from "./environment.ts";
import { unconfined } from "./local/backend.ts";

const MAX_STDOUT = 32 * 2 ** 20;
const REMOVAL_TIMEOUT = 600_000;
const STDERR_TAIL = 64 * 1024;
/** How long stderr may stay open after the exit. A daemon that the program left can hold it for ever. */
const LAST_WORDS_GRACE = 500;

/** One command, in an environment of its own. */
export interface Invocation {
  backend: Backend;
  spec: EnvironmentSpec;
  command: string[];
}

export interface Plumbing {
  input?: string | Buffer | Readable;
  /** Takes stdout, which is otherwise collected. It is left open. */
  output?: Writable;
  /** Called as stderr grows, with its end. */
  onStderr?(tail: string): void;
}

export interface Finished {
  /** As a shell gives it: 128 and the number, for a signal. */
  exitCode: number;
  stdout: Buffer;
  /** Its last 64 KB. */
  stderr: string;
}

/** For one of the gateway's own tools, such as rm(1), which runs unconfined on the gateway's machine. */
export function onHost(command: string[], spec: Partial<EnvironmentSpec> = {}): Invocation {
  return { backend: unconfined, spec: { cwd: "/", variables: {}, keepsDaemons: true, ...spec }, command };
}

/** Gives what a command prints. Throws, with the first line of stderr, if it fails. */
export async function outputOf(invocation: Invocation, timeout?: number): Promise<string> {
  const signal = timeout === undefined ? undefined : AbortSignal.timeout(timeout);
  const { exitCode, stdout, stderr } = await run(invocation, {}, signal);
  if (exitCode !== 0)
    throw new Error(stderr.split("\n")[0] || `${invocation.command[0]} ended with ${exitCode}`);
  return stdout.toString();
}

/** Its exit code is the caller's to judge. The result does not wait for the environment to close. */
export async function run(
  { backend, spec, command }: Invocation,
  plumbing: Plumbing,
  signal?: AbortSignal,
): Promise<Finished> {
  const environment = await backend.open(spec, { signal });
  try {
    return await finish(await environment.start(command), plumbing, signal);
  } finally {
    environment.close().catch(logIfFault);
  }
}

/** Sees a program to its end. When the signal aborts, it stops it and throws. */
export async function finish(
  program: Program,
  plumbing: Plumbing,
  signal = new AbortController().signal,
): Promise<Finished> {
  const { input = "", output, onStderr } = plumbing;
  let stderr = "";
  program.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_TAIL);
    onStderr?.(stderr);
  });
  if (typeof input === "string" || Buffer.isBuffer(input)) program.stdin.end(input);
  else input.pipe(program.stdin);
  try {
    const ended = Promise.all([program.exited, read(program.stdout, output)]);
    const [{ code, signal: killer, interruption }, stdout] = await unlessAborted(ended, signal);
    if (interruption) throw new Error(interruption);
    await endsWithin(finished(program.stderr, { writable: false }).catch(ignore), LAST_WORDS_GRACE);
    return { exitCode: code ?? 128 + constants.signals[killer ?? "SIGKILL"], stdout, stderr };
  } catch (error) {
    await program.stop();
    throw error;
  } finally {
    for (const pipe of [program.stdin, program.stdout, program.stderr]) pipe.destroy();
  }
}

async function read(stdout: Readable, output: Writable | undefined): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  if (output) stdout.pipe(output, { end: false });
  else {
    stdout.on("data", (chunk: Buffer) => {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_STDOUT) stdout.destroy(new Error(`it printed more than ${sizeText(MAX_STDOUT)}`));
    });
  }
  await finished(stdout, { writable: false });
  return Buffer.concat(chunks);
}

/** With a folder that this backend can give its programs. The result does not wait for the folder's removal. */
export async function withTemp<T>(
  work: (temp: string) => Promise<T>,
  backend: Backend = unconfined,
): Promise<T> {
  const temp = await backend.makeTemp();
  try {
    return await work(temp);
  } finally {
    removeTree(temp).catch(logIfFault);
  }
}

/** Removes what an agent made. Unlike `fs.rm`, rm(1) is safe against a folder that turns into a link. */
export async function removeTree(file: string): Promise<void> {
  try {
    await ((await lstat(file)).isDirectory() ? rmdir(file) : unlink(file));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return;
    await outputOf(onHost([findSystemProgram("rm") ?? "/bin/rm", "-rf", "--", file]), REMOVAL_TIMEOUT);
  }
}
