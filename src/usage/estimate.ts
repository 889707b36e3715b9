import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Spender } from "./ledger.ts";
import type { Counts, Terms } from "./prices.ts";

/** The providers' own rule of thumb. */
const CHARACTERS_PER_TOKEN = 4;
/** Providers scale an image down, so it costs about this much however large its file is. */
const IMAGE_TOKENS = 1600;
/** Of a PDF, a sound or a film, in base64. */
const FILE_CHARACTERS_PER_TOKEN = 50;
/** What the largest models read and write in one call. */
const MAX_INPUT = 1_050_000;
export const MAX_OUTPUT = 128_000;
/** What a provider adds to a request, such as its instructions for using tools. */
const PREAMBLE_TOKENS = 1000;
/** For this long, every provider keeps a prompt in its cache. */
const CACHE_LIFE = 5 * 60_000;

/* Within a string the quotes would be escaped, so these find only the request's own fields. */

/** The start of a file in base64, up to its first characters. */
const INLINE_FILE = /"(?:data|url|image_url|file_data)"\s*:\s*"(?:data:[^",]{0,99},)?(?=([\w+/\\-]{64}))/g;
/** PNG, JPEG, GIF and WebP. */
const IMAGE = /^(iVBOR|\\?\/9j|R0lGOD|UklGR)/;
/** What makes the provider read more than the request holds: a reference, or a tool that it runs itself. */
const READS_MORE = new RegExp(
  [
    '"(previous_response_id|conversation|cachedContent|file_?(id|uri|url)|image_url)"\\s*:\\s*["{]',
    '"(google_?search|url_?context|code_?execution|web_search_options)"\\s*:',
    '"type"\\s*:\\s*"(url"|mcp|item_reference|(web|file)_search|web_fetch|code_(execution|interpreter)|advisor)',
  ].join("|"),
  "i",
);

/** What a request says of its cost, before there is an answer. */
export interface Estimate {
  /** The likely input, for a call that ends before it gives its counts. */
  expected: Counts;
  /** The most that it can use, which is set aside from a budget while the call is open. */
  most: Counts;
  /** What it asks for. The answer has the last word. */
  terms: Terms;
  /** It is a web search and no more, so an answer with no counts has used no tokens. */
  isSearch?: boolean;
  /** The list of its messages, less the closing bracket, which the next call of the conversation starts with. */
  history?: Buffer;
}

export function estimateCall(body: Buffer, maxOutput = MAX_OUTPUT, answers = 1): Omit<Estimate, "terms"> {
  const json = body.toString("latin1");
  let [text, fileTokens] = [json.length, 0];
  for (const { 0: head, 1: start = "", index } of json.matchAll(INLINE_FILE)) {
    const length = Math.max(0, json.indexOf('"', index + head.length) - index - head.length);
    text -= length;
    fileTokens += IMAGE.test(start) ? IMAGE_TOKENS : Math.ceil(length / FILE_CHARACTERS_PER_TOKEN);
  }
  // No token is shorter than a byte.
  const input = Math.min(
    MAX_INPUT,
    fileTokens > 0 || READS_MORE.test(json) ? MAX_INPUT : text + PREAMBLE_TOKENS,
  );
  return {
    expected: { input_tokens: Math.min(MAX_INPUT, tokensIn(text) + fileTokens) },
    most: {
      input_tokens: input,
      // Writing to the cache is the dearest that input gets, at most providers.
      cache_write_tokens: input,
      cache_write_1h_tokens: /"ttl"\s*:\s*"1h"/.test(json) ? input : 0,
      output_tokens: maxOutput * answers,
    },
  };
}

export function tokensIn(characters: number): number {
  return Math.ceil(characters / CHARACTERS_PER_TOKEN);
}

/**
 * OpenAI gives no counts until an answer's end. But most of a call is the conversation's last call over again,
 * whose true size is known, and which the provider reads from its cache at a fraction of the price.
 */
export class LastCalls {
  private readonly calls = new LRUCache<
    string,
    { bytes: number; digest: string; expected: number; input: number; isCached: boolean }
  >({ max: 10_000, ttl: CACHE_LIFE });

  note(spender: Spender, { history, expected }: Estimate, counts: Counts): void {
    if (!history) return;
    this.calls.set(conversationOf(spender), {
      bytes: history.length,
      digest: hash("sha1", history),
      expected: expected.input_tokens ?? 0,
      input: counts.input_tokens ?? 0,
      isCached: Boolean(counts.cache_read_tokens || counts.cache_write_tokens),
    });
  }

  expected(spender: Spender, { history, expected }: Estimate): Counts {
    const last = this.calls.get(conversationOf(spender));
    if (!last || !history || hash("sha1", history.subarray(0, last.bytes)) !== last.digest) return expected;
    const added = Math.max(0, (expected.input_tokens ?? 0) - last.expected);
    return { input_tokens: last.input + added, cache_read_tokens: last.isCached ? last.input : 0 };
  }
}

function conversationOf({ user, agent, sessionId, model }: Spender): string {
  return JSON.stringify([user, agent, sessionId, model]);
}
