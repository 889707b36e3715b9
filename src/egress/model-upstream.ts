import { once } from "node:events";
import http, { type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import https from "node:https";
import { pipeline, type Readable } from "node:stream";
import { constants, createBrotliDecompress, createUnzip } from "node:zlib";
import { ignore } from "../async/waiting.ts";
import type { MeteredCall } from "../usage/call.ts";
import { outwardAgent } from "./dial.ts";
import { CallRefused } from "./model-errors.ts";

const ONE_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|content-length)$/;
/** Some servers let these choose another host, path or method than the one that was checked. */
const STEERS = /^(host|expect|forwarded|x-forwarded-.*|x-(original|rewrite)-ur[il]|x-.*method(-override)?)$/;
/** It could take the counts out of an answer. */
const FIELD_MASK = /^x-goog-fieldmask$/;
const OF_UPSTREAM = /^(content-encoding|set-cookie|alt-svc)$/;

/** A shorter key, such as a local server's `none`, is a word that a model may say. */
const SHORTEST_KEY = { inError: 6, inAnswer: 20 };

export interface UpstreamCall {
  base: URL;
  /** Default: that of the request, under `base`. */
  path?: string;
  /** With the real key. */
  headers: IncomingHttpHeaders;
  body: Buffer;
  signal: AbortSignal;
  metered?: MeteredCall;
}

/** Resolves with the head of the answer. Redirects are not followed. */
export async function sendUpstream(
  { method, url = "" }: IncomingMessage,
  { base, path, headers, body, signal, metered }: UpstreamCall,
): Promise<IncomingMessage> {
  const query = base.search && `${url.includes("?") ? "&" : "?"}${base.search.slice(1)}`;
  const options = {
    method,
    path: path ?? base.pathname.replace(/\/+$/, "") + url + query,
    headers: { ...without(headers, ONE_HOP, STEERS, FIELD_MASK), "accept-encoding": "identity" },
    agent: await outwardAgent(base),
    signal,
  };
  signal.throwIfAborted();
  const answer = await new Promise<IncomingMessage>((resolve, reject) => {
    const request = (base.protocol === "https:" ? https : http).request(base, options, resolve);
    request.once("finish", () => metered?.noteSent());
    request.on("error", reject).end(method === "GET" ? undefined : body);
  });
  const { statusCode = 0, headers: given } = answer;
  const encoding = given["content-encoding"] ?? "identity";
  const isRedirect = statusCode >= 300 && statusCode < 400;
  if (!isRedirect && /^(identity|gzip|deflate|br)$/i.test(encoding)) return answer;
  answer.destroy();
  const fault = isRedirect
    ? "a redirect, which is not followed. Set the base URL to where it leads"
    : "in an encoding that was not asked for";
  throw new CallRefused(502, `${base.host} answered ${statusCode}, ${fault}.`);
}

export interface Relay {
  keys: string[];
  metered?: MeteredCall;
  signal: AbortSignal;
  onChunk(): void;
}

/** Passes an answer on as it comes, less the keys, which an API's complaint may quote. */
export async function relayAnswer(
  answer: IncomingMessage,
  response: ServerResponse,
  { keys, metered, signal, onChunk }: Relay,
): Promise<void> {
  const { statusCode = 502, headers } = answer;
  const secrets = keys.filter(
    ({ length }) => length >= SHORTEST_KEY[statusCode < 400 ? "inAnswer" : "inError"],
  );
  const passed = Object.fromEntries(
    Object.entries(without(headers, ONE_HOP, OF_UPSTREAM)).filter(
      ([, value]) => !secrets.some((key) => String(value).includes(key)),
    ),
  );
  response.writeHead(statusCode, passed);
  // Otherwise the head leaves in one write with the first chunk.
  if (answer.readableLength === 0) response.flushHeaders();
  metered?.begin(statusCode, passed);
  for await (const chunk of withoutSecrets(decoded(answer), secrets)) {
    const hasRoom = response.write(chunk);
    metered?.write(chunk);
    onChunk();
    if (!hasRoom) await once(response, "drain", { signal });
  }
}

/** Some upstreams compress though they are asked not to, which would hide keys and counts alike. */
function decoded(answer: IncomingMessage): Readable {
  const encoding = answer.headers["content-encoding"] ?? "";
  // With these flags, an answer that was cut gives all that it holds.
  const [zlib, brotli] = [constants.Z_SYNC_FLUSH, constants.BROTLI_OPERATION_FLUSH];
  if (/gzip|deflate/i.test(encoding)) return pipeline(answer, createUnzip({ finishFlush: zlib }), ignore);
  if (/^br$/i.test(encoding))
    return pipeline(answer, createBrotliDecompress({ finishFlush: brotli }), ignore);
  return answer;
}

/** The parts of a URL that may be secret, as they were sent and as a server decodes them. */
export function secretsInUrl({ search, searchParams, password }: URL): string[] {
  return [
    ...search.split("&").map((pair) => pair.replace(/^[^=]*=/, "")),
    ...searchParams.values(),
    password,
  ];
}

export async function* withoutSecrets(chunks: AsyncIterable<Buffer>, secrets: string[]) {
  // Removing a short one from within a longer one would leave the rest of that to be read.
  const filters = secrets.toSorted((a, b) => b.length - a.length).map(filterFor);
  const pass = (text: string, isLast: boolean) =>
    Buffer.from(
      filters.reduce((passed, filter) => filter(passed, isLast), text),
      "latin1",
    );
  for await (const chunk of chunks) yield pass(chunk.toString("latin1"), false);
  const rest = pass("", true);
  if (rest.length > 0) yield rest;
}

/** Holds back only the end of a chunk that could be the start of the secret. */
function filterFor(secret: string): (chunk: string, isLast: boolean) => string {
  let held = "";
  return (chunk, isLast) => {
    const text = (held + chunk).replaceAll(secret, "[removed]");
    let end = isLast ? text.length : Math.max(0, text.length - secret.length);
    while (end < text.length && !secret.startsWith(text.slice(end))) end++;
    held = text.slice(end);
    return text.slice(0, end);
  };
}

function without(headers: IncomingHttpHeaders, ...names: RegExp[]): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !names.some((p) => p.test(name))));
}
