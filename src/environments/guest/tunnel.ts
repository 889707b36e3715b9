import type { ClientHttp2Stream } from "node:http2";
import { Duplex } from "node:stream";
import { ignore } from "../../async/waiting.ts";
import type { Connection } from "../environment.ts";

const HANG_UP_TIMEOUT = 5000;

/**
 * A TCP connection that a stream carries. Destroying it has the guest end the stream, since an HTTP/2 server takes
 * many resets for an attack, and would drop the whole connection.
 */
export class Tunnel extends Duplex implements Connection {
  constructor(
    private readonly stream: ClientHttp2Stream,
    private readonly hangUp: () => void,
  ) {
    super();
    stream.on("data", (chunk) => this.destroyed || this.push(chunk) || stream.pause());
    stream.on("end", () => this.push(null));
    stream.on("timeout", () => this.emit("timeout"));
    stream.on("error", ignore).on("close", () => {
      if (stream.readableEnded && !this.readableEnded) this.once("end", () => this.destroy());
      else this.destroy();
    });
  }

  setTimeout(milliseconds: number): this {
    this.stream.setTimeout(milliseconds);
    return this;
  }

  destroySoon(): void {
    if (this.writableFinished) this.destroy();
    else this.end(() => this.destroy());
  }

  override _read(): void {
    this.stream.resume();
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    // A stream that has failed also closes, which ends this one.
    this.stream.write(chunk, () => done());
  }

  override _final(done: () => void): void {
    this.stream.end(() => done());
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    const { stream } = this;
    stream.resume();
    if (!stream.closed && !stream.destroyed) {
      stream.end();
      this.hangUp();
      const timer = setTimeout(() => stream.destroy(), HANG_UP_TIMEOUT).unref();
      stream.once("close", () => clearTimeout(timer));
    }
    done(error);
  }
}
