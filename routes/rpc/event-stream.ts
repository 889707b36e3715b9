import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { FastifyReply } from "fastify";

const HEARTBEAT_INTERVAL = 15_000;
/** More than Node's own mark, so that a reader that keeps up is served from memory and not the store. */
const FULL_AT = 512 * 1024;
/** How long an ended stream may take to send what it holds. */
const END_GRACE = 5000;

/** A response as server-sent events, written in raw batches. */
export class EventStream {
  readonly response: ServerResponse;

  constructor(reply: FastifyReply) {
    this.response = reply.hijack().raw;
    this.response.writeHead(200, {
      ...(reply.getHeaders() as OutgoingHttpHeaders),
      "content-type": "text/event-stream",
      "cache-control": "no-cache, no-transform",
      "x-accel-buffering": "no",
    });
    // Some proxies hold the headers back until there is a body.
    this.response.write(":\n\n");
    const heartbeat = setInterval(
      () => this.response.writableLength === 0 && this.send(":\n\n"),
      HEARTBEAT_INTERVAL,
    );
    this.onClose(() => clearInterval(heartbeat));
  }

  /** False when it is full, until the response's `drain`. */
  write(messages: string[], ids: number[]): boolean {
    let events = "";
    for (const [index, message] of messages.entries())
      events += `event: message\nid: ${ids[index]}\ndata: ${message}\n\n`;
    return this.send(events);
  }

  send(text: string): boolean {
    if (this.response.writableEnded) return false;
    return this.response.write(text) || this.response.writableLength < FULL_AT;
  }

  end(): void {
    this.response.end();
    const timer = setTimeout(() => this.response.destroy(), END_GRACE).unref();
    this.onClose(() => clearTimeout(timer));
  }

  onClose(listener: () => void): void {
    if (this.response.closed) queueMicrotask(listener);
    else this.response.once("close", listener);
  }
}
