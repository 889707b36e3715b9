import { Refusal } from "./errors.ts";
import { isObject, type RequestId } from "./message.ts";

export const MAX_DEPTH = 256;
/** Parsing takes time and memory for each value, however short its text is. */
export const MAX_VALUES = 250_000;
const MAX_ID_LENGTH = 1024;
/** For what is kept: the parameters of `initialize` or `authenticate`, a session's set-up, its options. */
export const MAX_KEPT_BYTES = 2 ** 20;

const BYTES_PER_VALUE = 48;

/** How much of each end of a refused message is looked at, to learn whom to tell. */
export const SCANNED_LENGTH = 4096;

export interface Envelope {
  id?: RequestId;
  method?: string;
  sessionId?: string;
}

export function tooLarge(sender: string): Refusal {
  return new Refusal(
    "message_too_large",
    `${sender} sent a message of more than 32 MB. Send large content in parts, or as a link to a file.`,
  );
}

/** Ask before parsing: such JSON takes seconds to parse, and overflows the stack when it is written. */
export function tooComplex(sender: string, json: string): Refusal | undefined {
  if (json.length <= MAX_DEPTH * 2) return undefined;
  const { values, isTooDeep } = scan(json);
  if (!isTooDeep && values <= MAX_VALUES) return undefined;
  const fault = isTooDeep
    ? `nested more than ${MAX_DEPTH} levels deep. Flatten it`
    : `with more than ${MAX_VALUES} values. Split it`;
  return new Refusal("message_too_large", `${sender} sent JSON ${fault}, or send it as a string.`);
}

/** The work of handling this JSON, in bytes of plain text that take as long. */
export function costOf(json: string): number {
  return json.length < 16_384 ? json.length : json.length + 2 * BYTES_PER_VALUE * scan(json).values;
}

/** About how many bytes a parsed value takes in memory. */
export function sizeOf(value: unknown): number {
  if (typeof value === "string") return BYTES_PER_VALUE + value.length;
  let size = BYTES_PER_VALUE;
  if (Array.isArray(value)) for (const item of value) size += sizeOf(item);
  else if (isObject(value)) for (const key in value) size += key.length + sizeOf(value[key]);
  return size;
}

export function lengthOf(texts: string[]): number {
  return texts.reduce((sum, text) => sum + text.length, 0);
}

export function hasLongId({ id }: { id?: unknown }): boolean {
  return typeof id === "string" && id.length > MAX_ID_LENGTH;
}

export function longId(): Refusal {
  return new Refusal(
    "invalid_request",
    `A request's id has up to ${MAX_ID_LENGTH} characters. Use a number.`,
  );
}

export function checkKeptSize(what: string, value: unknown): void {
  if (sizeOf(value) <= MAX_KEPT_BYTES) return;
  throw new Refusal("message_too_large", `The gateway keeps ${what}, which may take up to 1 MB. Send less.`);
}

/** Finds the id and method of a message without parsing it, in the text before and after its nested part. */
export function scanEnvelope(start: string, end = start): Envelope {
  const head = start.slice(0, SCANNED_LENGTH);
  const tail = end.slice(-SCANNED_LENGTH);
  const before = /^\s*\{[^{[]*/.exec(head)?.[0] ?? "";
  const body = tail.trimEnd().slice(0, -1);
  const envelope = before + body.slice(Math.max(body.lastIndexOf("}"), body.lastIndexOf("]")) + 1);
  const id = /"id"\s*:\s*(?:(-?\d+)|"([^"\\]*)")/.exec(envelope);
  return {
    id: id?.[1] === undefined ? id?.[2] : Number(id[1]),
    method: /"method"\s*:\s*"([^"\\]*)"/.exec(envelope)?.[1],
    sessionId: /"sessionId"\s*:\s*"([^"\\]*)"/.exec(head + tail)?.[1],
  };
}

/** It stops at the first limit that is passed. */
function scan(json: string): { values: number; isTooDeep: boolean } {
  let depth = 0;
  let values = 0;
  for (let at = 0; at < json.length && depth <= MAX_DEPTH && values <= MAX_VALUES; at++) {
    const char = json[at];
    if (char === '"') at = endOfString(json, at);
    else if (char === ",") values++;
    else if (char === "}" || char === "]") depth--;
    else if (char === "{" || char === "[") {
      depth++;
      values++;
    }
  }
  return { values, isTooDeep: depth > MAX_DEPTH };
}

export function endOfString(json: string, opening: number): number {
  for (let quote = json.indexOf('"', opening + 1); quote >= 0; quote = json.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (json[quote - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote;
  }
  return json.length;
}
