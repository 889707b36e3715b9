import type { IncomingMessage } from "node:http";
import type { ModelFormat } from "../config/model-api-schema.ts";
import { fieldsOf, parseOrSkip, stringOf, textOf } from "../rpc/message.ts";
import { type Estimate, estimateCall } from "../usage/estimate.ts";
import type { Reservation } from "../users/byte-quota.ts";
import type { Pacer } from "../users/pacer.ts";
import { CallRefused } from "./model-errors.ts";
import { FORMATS } from "./model-formats.ts";
import { outlineOf } from "./outline.ts";

const MAX_BODY_MB = 64;
/** In bytes, for each of the few fields that are parsed. */
const MAX_SETTING = 4096;
/** What a piece of a body takes to hold and to handle, however short it is. */
const CHUNK_COST = 512;
/** OpenAI's web search, as a call of its own. */
const SEARCH = /\/alpha\/search$/;

export interface ModelRequest {
  body: Buffer;
  /** Present if it costs money. */
  estimate?: Estimate;
  model?: string;
}

/** Reads the whole request, since the model must be known before a budget can admit the call. */
export async function readModelRequest(
  request: IncomingMessage,
  format: ModelFormat,
  memory: Reservation,
  pacer: Pacer,
): Promise<ModelRequest> {
  const [path = "", asked = ""] = (request.url ?? "").split(/\?(.*)/s);
  const { generates, countsTokens, listsModels, query } = FORMATS[format];
  // An agent that tries a WebSocket first goes back to HTTP on this status.
  if (/websocket/i.test(request.headers.upgrade ?? ""))
    throw new CallRefused(426, "It passes no WebSocket. Use HTTP.");
  const allowed = { POST: [generates, countsTokens], GET: [listsModels] }[String(request.method)];
  if (!allowed?.some((pattern) => pattern.test(path))) {
    const call = `${request.method} ${path.slice(0, 200)}`;
    throw new CallRefused(
      404,
      `It passes only calls that generate, count tokens or list models, not ${call}.`,
    );
  }
  const match = generates.exec(path);
  if (match && query && !query.test(asked))
    throw new CallRefused(400, "It cannot count a call with this query. Leave it out.");
  const body = await readBody(request, memory, pacer);
  if (!match && !SEARCH.test(path)) return { body };

  await pacer.admit(body.length);
  const model = match?.groups?.model;
  if (!model) return countable(body, path);
  const [, answers] = /"candidate_?count"\s*:\s*"?(\d{1,3})/i.exec(body.toString("latin1")) ?? [];
  return { body, model, estimate: { ...estimateCall(body, undefined, Number(answers) || 1), terms: {} } };
}

/**
 * Whether the call offers tools and leaves the answer's form open. An agent may offer them when it asks for a title, too.
 * All three APIs name the field `tools` alike. Within a string, the quotes would be escaped.
 */
export function isConversation(body: Buffer): boolean {
  if (body.includes('"type":"json_schema"')) return false;
  const field = '"tools":';
  for (let at = body.lastIndexOf(field); at > 0; at = body.lastIndexOf(field, at - 1))
    if (/^\s*\[\s*\{/.test(body.toString("latin1", at + field.length, at + 64))) return true;
  return false;
}

export async function readBody(request: IncomingMessage, memory: Reservation, pacer: Pacer): Promise<Buffer> {
  const checkSize = (bytes: number) => {
    if (bytes > MAX_BODY_MB * 2 ** 20)
      throw new CallRefused(413, `A call may have up to ${MAX_BODY_MB} MB. Send less.`);
  };
  checkSize(Number(request.headers["content-length"]));
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    size += chunk.length;
    checkSize(size);
    if (!memory.resize(size + CHUNK_COST * chunks.push(chunk)))
      throw new CallRefused(429, memory.quota.refusal().message);
    await pacer.admit(CHUNK_COST);
  }
  return Buffer.concat(chunks);
}

/** Sees to it that the answer will say what it cost. */
function countable(body: Buffer, path: string): ModelRequest {
  const fields = outlineOf(body);
  if (!fields)
    throw new CallRefused(400, "The body is not a JSON object with each field once. Send one, uncompressed.");
  const read = (name: string) => {
    const place = fields.get(name);
    if (!place) return undefined;
    const value =
      place.end - place.start <= MAX_SETTING
        ? parseOrSkip(body.toString("utf8", place.start, place.end))
        : undefined;
    if (value === undefined) throw new CallRefused(400, `Its ${name} is not JSON of up to 4 KB. Correct it.`);
    return value;
  };
  if (read("background"))
    throw new CallRefused(400, "It cannot count a call in the background. Wait for it.");
  const named = read("model");
  const model = typeof named === "string" ? named.slice(0, 200) : undefined;
  if (SEARCH.test(path)) return { body, model, estimate: estimateSearch(body) };

  const most = (...names: string[]) =>
    Math.max(...names.map((name) => Math.ceil(Number(stringOf(read(name)))) || 0), 0) || undefined;
  const messages = fields.get("input") ?? fields.get("messages");
  const estimate = {
    ...estimateCall(body, most("max_tokens", "max_completion_tokens", "max_output_tokens"), most("n")),
    terms: {
      serviceTier: textOf(read("service_tier")),
      speed: textOf(read("speed")),
      geo: textOf(read("inference_geo")),
    },
    history: messages && body.subarray(messages.start, messages.end - 1),
  };
  if (!path.endsWith("/chat/completions") || !read("stream")) return { body, model, estimate };

  const options = fieldsOf(read("stream_options"));
  if (options.include_usage === true) return { body, model, estimate };
  const counted = JSON.stringify({ ...options, include_usage: true });
  const last = body.lastIndexOf("}");
  const { start, end } = fields.get("stream_options") ?? { start: last, end: last };
  const added = Buffer.from(start === last ? `,"stream_options":${counted}` : counted);
  return { body: Buffer.concat([body.subarray(0, start), added, body.subarray(end)]), model, estimate };
}

/** As where the model runs the search itself, opening a page or finding text in one is free. */
function estimateSearch(body: Buffer): Estimate {
  const searches = /"(search|image)_query"\s*:\s*\[\s*\{/.test(body.toString("latin1"));
  const counts = { web_searches: searches ? 1 : 0 };
  return { expected: counts, most: counts, terms: {}, isSearch: true };
}
