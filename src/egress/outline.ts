import { endOfString } from "../rpc/limits.ts";
import { parseOrSkip } from "../rpc/message.ts";

const MAX_FIELDS = 256;
const MAX_NAME = 1024;

/** Where a field's value is, in bytes. */
export interface ByteRange {
  start: number;
  end: number;
}

/**
 * Finds the top-level fields of a JSON object and parses no value, since most of a model call is the conversation.
 * Undefined if it is no object, or if another parser could find other fields in it: some take the first of two equal
 * names, some ignore case, and some allow comments and single quotes. The names are given in lower case.
 */
export function outlineOf(body: Buffer): Map<string, ByteRange> | undefined {
  // One character for each byte, which is also far quicker than decoding UTF-8.
  const json = body.toString("latin1");
  const fields = new Map<string, ByteRange>();
  if (/^\s*\{\s*\}\s*$/.test(json)) return fields;
  if (!/^\s*\{/.test(json)) return undefined;
  let depth = 1;
  let start = json.indexOf("{") + 1;
  let colon = 0;
  for (let at = start; at < json.length; at++) {
    const char = json[at];
    if (char === '"') at = endOfString(json, at);
    else if (char === "{" || char === "[") depth++;
    else if (char === "'" || char === "/" || char === "#") return undefined;
    else if (depth > 1) depth -= char === "}" || char === "]" ? 1 : 0;
    else if (char === ":") colon = at;
    else if (char === "," || char === "}") {
      const name = nameIn(body.subarray(start, colon));
      if (name === undefined || fields.has(name) || fields.size === MAX_FIELDS) return undefined;
      fields.set(name, { start: colon + 1, end: at });
      start = at + 1;
      if (char === "}") return json.slice(start).trim() ? undefined : fields;
    }
  }
  return undefined;
}

function nameIn(bytes: Buffer): string | undefined {
  const name = bytes.length <= MAX_NAME && parseOrSkip(bytes.toString());
  // By way of upper case, in which the long s is an S.
  return typeof name === "string" ? name.toUpperCase().toLowerCase() : undefined;
}
