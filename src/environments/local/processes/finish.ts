import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { endsWithin, ignore, unlessAborted } from "../../../async/waiting.ts";
import type { Child } from "./helper.ts";
import { stopGroup } from "./signals.ts";

const MAX_STDOUT = 32 * 2 ** 20;
const STDERR_TAIL = 64 * 1024;
/** How long stderr may stay open after the exit. A daemon that the program left can hold it for ever. */
const LAST_WORDS_GRACE = 500;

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

/** Sees a program to its end, and ends what it left running. When the signal aborts, it stops it and throws. */
export async function finish(child: Child, plumbing: Plumbing, signal: AbortSignal): Promise<Finished> {
  const { input = "", output, onStderr } = plumbing;
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_TAIL);
    onStderr?.(stderr);
  });
  if (typeof input === "string" || Buffer.isBuffer(input)) child.stdin.end(input);
  else input.pipe(child.stdin);
  try {
    const ended = Promise.all([child.exited, read(child.stdout, output)]);
    const [{ code, signal: killer, interruption }, stdout] = await unlessAborted(ended, signal);
    if (interruption) throw new Error(interruption);
    await endsWithin(finished(child.stderr, { writable: false }).catch(ignore), LAST_WORDS_GRACE);
    // Not awaited: a group lives on for as long as one of its orphans is not reaped.
    void stopGroup(child.pid);
    return { exitCode: code ?? 128 + constants.signals[killer ?? "SIGKILL"], stdout, stderr };
  } catch (error) {
    await stopGroup(child.pid);
    throw error;
  } finally {
    for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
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
      if (size > MAX_STDOUT) stdout.destroy(new Error(`it printed more than ${MAX_STDOUT} bytes`));
    });
  }
  await finished(stdout, { writable: false });
  return Buffer.concat(chunks);
}
