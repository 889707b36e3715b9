import type { OnReadOpts, Socket } from "node:net";
import type { Readable, Writable } from "node:stream";
import type { Pacer } from "../users/pacer.ts";

/* Charged to the user's pacer, whose unit is a byte of JSON. Bytes that are only copied cost far less. */
const CHUNK_COST = 1024;
const BYTES_PER_UNIT = 16;
const BUFFER_BYTES = 256 * 1024;

/** Like `pipe`, but many fast downloads of one user leave the event loop to the others in between. */
export function relay(from: Readable, to: Writable, pacer: Pacer): void {
  let holds = 0;
  const hold = () => holds++ === 0 && from.pause();
  const release = () => --holds === 0 && from.resume();
  from.on("data", (chunk: Buffer) => {
    if (!to.write(chunk)) {
      hold();
      to.once("drain", release);
    }
    const isFree = pacer.run(() => pacer.spend(CHUNK_COST + chunk.length / BYTES_PER_UNIT));
    if (isFree) return;
    hold();
    pacer.run(release);
  });
  if (from.readableEnded) to.end();
  else from.on("end", () => to.end()).resume();
}

/**
 * The `onread` option for a socket that is relayed. Node would allocate a buffer for each read, and collecting those
 * is most of what a download costs.
 */
export function relayOnRead(to: Writable, pacer: Pacer): OnReadOpts {
  return {
    buffer: Buffer.allocUnsafeSlow(BUFFER_BYTES),
    callback(this: Socket, length, buffer) {
      pacer.spend(CHUNK_COST + length / BYTES_PER_UNIT);
      to.write(buffer.subarray(0, length), () => pacer.run(() => this.resume()));
      // Nothing more is read until the buffer is free again.
      return false;
    },
  };
}
