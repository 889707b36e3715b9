import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { ReadableStream } from "node:stream/web";
import type { FastifyReply } from "fastify";
import { ignore } from "../src/async/waiting.ts";
import { SINK_BYTES } from "../src/connections/outbox.ts";
import { keepBeating } from "./heartbeats.ts";

/** How long an ended stream may take to send what it holds. */
const END_GRACE = 5000;

/** A response as server-sent events, written in raw batches. */
export class EventStream {
  readonly response: ServerResponse;

  constructor(reply: FastifyReply) {
    this.response = begin(reply, 200, {
      "content-type": "text/event-stream",
      "cache-control": "no-cache, no-transform",
    });
    // Some proxies hold the headers back until there is a body.
    this.response.write(":\n\n");
    this.onClose(keepBeating(this));
  }

  beat(): void {
    if (this.response.writableLength === 0) this.send(":\n\n");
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
    // Bypassing Node's chunked encoding would save about 3% of a core at 1,000 streams: too little to frame HTTP here.
    return this.response.write(text) || this.response.writableLength < SINK_BYTES;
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

/** Sends a response's events as they come. However they stop, the reply ends cleanly, so that a client reconnects. */
export async function pipeEvents(response: Response, reply: FastifyReply): Promise<void> {
  const raw = begin(reply, response.status, Object.fromEntries(response.headers));
  const events = Readable.fromWeb(response.body as ReadableStream);
  raw.once("close", () => events.destroy());
  // A client drops the half event that a break may leave, and resumes from the last whole one.
  await pipeline(events, raw, { end: false }).catch(ignore);
  raw.end();
}

function begin(reply: FastifyReply, status: number, headers: OutgoingHttpHeaders): ServerResponse {
  const { raw } = reply.hijack();
  raw.writeHead(status, {
    ...(reply.getHeaders() as OutgoingHttpHeaders),
    ...headers,
    "x-accel-buffering": "no",
  });
  // Sent alone, the headers are kept as one string and not as their many pieces, which adds up over idle streams.
  raw.flushHeaders();
  return raw;
}
