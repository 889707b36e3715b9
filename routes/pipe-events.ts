import type { OutgoingHttpHeaders } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { ReadableStream } from "node:stream/web";
import type { FastifyReply } from "fastify";
import { ignore } from "../src/async/waiting.ts";

/** Sends a response's events as they come. However they stop, the reply ends cleanly, so that a client reconnects. */
export async function pipeEvents(response: Response, reply: FastifyReply): Promise<void> {
  const { raw } = reply.hijack();
  const headers = { ...(reply.getHeaders() as OutgoingHttpHeaders), ...Object.fromEntries(response.headers) };
  raw.writeHead(response.status, { ...headers, "x-accel-buffering": "no" }).flushHeaders();
  const events = Readable.fromWeb(response.body as ReadableStream);
  raw.once("close", () => events.destroy());
  // A client drops the half event that a break may leave, and resumes from the last whole one.
  await pipeline(events, raw, { end: false }).catch(ignore);
  raw.end();
}
