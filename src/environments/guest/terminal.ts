import { readSync, writeSync } from "node:fs";
import type { Socket } from "node:net";
import { PassThrough, Writable } from "node:stream";
import { type IPty, spawn } from "node-pty";
import { attempt } from "../../async/slices.ts";
import type { ExitStatus, TerminalSize } from "../environment.ts";
import type { Start } from "./messages.ts";

const RETRY_AFTER = 10;
/** More than the kernel holds for a terminal. A job that goes on printing must not keep the guest here. */
const MAX_LAST_READS = 64;

/** What node-pty has but does not declare. That is why its version is pinned. */
type Pty = IPty & { fd: number; _socket: Socket };

export function spawnOnTerminal(
  { command: [program = "", ...args], cwd, variables }: Start,
  { columns, rows }: TerminalSize,
) {
  const pty = spawn(program, args, { cwd, env: variables, cols: columns, rows, encoding: null }) as Pty;
  const stdout = outputOf(pty);
  return {
    pid: pty.pid,
    stdin: inputOf(pty),
    stdout,
    exited: new Promise<ExitStatus>((resolve) =>
      pty.onExit(({ exitCode, signal }) => {
        stdout.end();
        resolve({ code: signal ? 128 + signal : exitCode, signal: null });
      }),
    ),
    resize: (size: TerminalSize) => void (pty._socket.destroyed || pty.resize(size.columns, size.rows)),
  };
}

/** At the program's exit, node-pty closes the terminal with its last output unread. So that is read first. */
function outputOf(pty: Pty): PassThrough {
  const output = new PassThrough().on("drain", () => pty.resume());
  pty.onData((chunk) => output.write(chunk) || pty.pause());
  const socket = pty._socket;
  const destroy = socket.destroy.bind(socket);
  socket.destroy = (error) => {
    while (!socket.destroyed && socket.readableLength > 0) socket.read();
    for (let reads = 0; reads < MAX_LAST_READS && !socket.destroyed; reads++) {
      const buffer = Buffer.alloc(4096);
      const length = attempt(() => readSync(pty.fd, buffer));
      if (!length) break;
      output.write(buffer.subarray(0, length));
    }
    return destroy(error);
  };
  return output;
}

/** Its own `write` queues without limit, and spins while the program reads nothing. */
function inputOf(pty: Pty): Writable {
  const write = (chunk: Buffer, done: () => void): void => {
    const written = pty._socket.destroyed ? chunk.length : (attempt(() => writeSync(pty.fd, chunk)) ?? 0);
    if (written === chunk.length) done();
    else setTimeout(write, written > 0 ? 0 : RETRY_AFTER, chunk.subarray(written), done);
  };
  return new Writable({ write: (chunk, _encoding, done) => write(chunk, done) });
}
