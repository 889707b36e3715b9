import { constants } from "node:os";
import type { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { z } from "zod";
import { Channel, DATA, STDERR } from "../../client/channel/channel.ts";
import { endsWithin, ignore, onAbort, sleep, unlessAborted } from "../../src/async/waiting.ts";
import type { ExitStatus, TerminalSize } from "../../src/environments/environment.ts";
import { messageOf, Refusal } from "../../src/rpc/errors.ts";
import { connectThrough, openForward } from "../../src/sessions/holds/ports.ts";
import { openShell } from "../../src/sessions/holds/shell.ts";
import type { Session } from "../../src/sessions/session.ts";
import type { ChannelSocket } from "./socket.ts";

/**
 * Once the shell has exited, its output may pause for this many checks, since a job in the background can hold the
 * pipes for ever. With one long wait instead, a stall of this process would pass for silence.
 */
const QUIET_CHECKS = 10;
const CHECK_INTERVAL = 200;
/** More than the pipes hold, so whatever comes after this is such a job's. */
const MAX_LAST_BYTES = 8 * 2 ** 20;
/** A program and its environment end together, and the environment knows why. */
const REASON_GRACE = 500;
const STOPPED = (["SIGHUP", "SIGKILL", "SIGTERM"] as const).map((signal) => statusOf({ code: null, signal }));

export const cells = z.coerce.number().int().min(1).max(10_000);
const terminalSize = z.object({ columns: cells, rows: cells });

export async function serveShell(
  socket: ChannelSocket,
  session: Session,
  size?: TerminalSize,
): Promise<void> {
  const { hold, stdin, stdout, stderr, exited, resize } = await openShell(session, size, socket.ended);
  socket.endWith(hold.ended);
  const channel = channelTo(stdin, socket, resize);
  const progress = { bytes: 0, writing: 0 };
  const output = Promise.allSettled([
    copy(stdout, channel, socket, DATA, progress),
    stderr && copy(stderr, channel, socket, STDERR, progress),
  ]);
  const exit = await unlessAborted(exited, socket.ended);
  const limit = progress.bytes + MAX_LAST_BYTES;
  for (let quiet = 0; quiet < QUIET_CHECKS && !socket.ended.aborted && progress.bytes < limit; ) {
    const { bytes, writing } = progress;
    if (await endsWithin(output, CHECK_INTERVAL)) break;
    quiet = writing === 0 && progress.bytes === bytes ? quiet + 1 : 0;
  }
  const status = statusOf(exit);
  if (exit.interruption || STOPPED.includes(status)) await unlessAborted(sleep(REASON_GRACE), socket.ended);
  const fault = exit.isOutOfMemory ? "its environment ran out of memory" : exit.interruption;
  if (fault) throw new Refusal("environment_closed", `The shell has ended: ${fault}. Open a new one.`);
  socket.transmit(JSON.stringify({ type: "done", status }));
  hold.release({ status });
}

/** It carries no bytes, and lasts until either side ends it. */
export async function serveForward(socket: ChannelSocket, session: Session, port: number): Promise<void> {
  const hold = await openForward(session, port, socket.ended);
  socket.endWith(hold.ended);
  socket.transmit(JSON.stringify({ type: "ready", forward: hold.id }));
}

/** Each direction ends by itself, as on TCP. */
export async function serveConnection(
  socket: ChannelSocket,
  session: Session,
  forward: string,
): Promise<void> {
  const { socket: server, ended } = await connectThrough(session, forward);
  server.on("error", ignore);
  onAbort(socket.ended, () => server.destroy());
  socket.endWith(ended);
  const channel = channelTo(server, socket);
  // A failed write must not cut off an answer that is still on its way, such as a refusal of a large upload.
  const written = finished(server, { readable: false }).catch(ignore);
  await copy(server, channel, socket).catch((error: unknown) => {
    throw new Refusal(
      "port_unreachable",
      `The server broke the connection: ${messageOf(error).slice(0, 200)}`,
    );
  });
  channel.send({ type: "eof" });
  await written;
  socket.close({ type: "done" });
}

/** Tells the client that it is ready, and writes what that sends to `input`. */
function channelTo(input: Writable, socket: ChannelSocket, resize?: (size: TerminalSize) => void): Channel {
  const channel = new Channel((message) => socket.transmit(message), {
    onData: (bytes, done) => (input.writable ? input.write(bytes, () => done()) : done()),
    onControl(message) {
      if (message.type === "eof") input.end();
      if (message.type !== "resize") return;
      const { data } = terminalSize.safeParse(message);
      if (!data) throw new Refusal("invalid_params", "A resize needs columns and rows, from 1 to 10,000.");
      resize?.(data);
    },
  });
  socket.onMessage = (message) => channel.receive(message);
  channel.send({ type: "ready" });
  channel.start();
  return channel;
}

/** Reads no faster than the client does. */
async function copy(
  output: Readable,
  channel: Channel,
  { pacer, ended }: ChannelSocket,
  stream = DATA,
  progress = { bytes: 0, writing: 0 },
): Promise<void> {
  // The other direction of a socket stays open.
  for await (const chunk of output.iterator({ destroyOnReturn: false })) {
    progress.bytes += chunk.length;
    progress.writing++;
    await pacer.admit(0);
    await unlessAborted(channel.write(chunk, stream), ended);
    progress.writing--;
  }
}

function statusOf({ code, signal }: ExitStatus): number {
  return signal ? 128 + (constants.signals[signal] ?? 0) : (code ?? 1);
}
