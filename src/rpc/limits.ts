import { Refusal } from "./errors.ts";
import type { RequestId } from "./message.ts";

export const MAX_MESSAGE_BYTES = 32 * 2 ** 20;
export const MAX_DEPTH = 256;

/** How much of each end of a refused message is looked at, to learn whom to tell. */
export const GLIMPSE_LENGTH = 4096;

export interface Glimpse {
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

export function tooDeep(sender: string): Refusal {
  return new Refusal(
    "message_too_large",
    `${sender} sent JSON nested more than ${MAX_DEPTH} levels deep. Flatten it, or send it as a string.`,
  );
}

/** Asked before parsing, because deep JSON takes seconds to parse and overflows the stack when written. */
export function isTooDeep(json: string): boolean {
  if (json.length <= MAX_DEPTH * 2) return false;
  let depth = 0;
  for (let at = 0; at < json.length; at++) {
    const char = json[at];
    if (char === '"') at = endOfString(json, at);
    else if (char === "}" || char === "]") depth--;
    else if ((char === "{" || char === "[") && ++depth > MAX_DEPTH) return true;
  }
  return false;
}

/** Reads the envelope of a message that will not be parsed, from the text around its nested part. */
export function glimpse(start: string, end = start): Glimpse {
  const head = start.slice(0, GLIMPSE_LENGTH);
  const tail = end.slice(-GLIMPSE_LENGTH);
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

function endOfString(json: string, opening: number): number {
  for (let quote = json.indexOf('"', opening + 1); quote >= 0; quote = json.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (json[quote - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote;
  }
  return json.length;
}
