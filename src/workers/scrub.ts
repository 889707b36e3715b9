import { Refusal, RpcError } from "../rpc/errors.ts";

const REMOVED = "[removed]";
/** A shorter value, such as `1` or `true`, would match all over ordinary text. */
const MIN_SECRET_LENGTH = 6;

/** Removes known secrets from text that is about to be shown or stored. */
export class Scrubber {
  /** Longest first: removing a short one from within a longer one would leave the rest of that to be read. */
  private secrets: string[] = [];

  learn(value: unknown): void {
    this.secrets = [...new Set([...this.secrets, ...spellingsIn(value)])].sort((a, b) => b.length - a.length);
  }

  scrub(text: string): string {
    let scrubbed = text;
    for (const secret of this.secrets) scrubbed = scrubbed.replaceAll(secret, REMOVED);
    return scrubbed;
  }

  /** For the end of a text. If it is as long as its limit, it may have been cut in the middle of a secret. */
  scrubTail(tail: string, limit = 0): string {
    if (tail.length < limit) return this.scrub(tail);
    const cut = Math.max(0, ...this.secrets.map((secret) => overlapOf(secret, tail)));
    return this.scrub(cut > 0 ? REMOVED + tail.slice(cut) : tail);
  }

  /** For an error that the agent wrote. Any other is given back as it is. */
  scrubError(error: unknown): unknown {
    if (!(error instanceof RpcError) || error instanceof Refusal) return error;
    const scrubText = (_key: string, value: unknown) =>
      typeof value === "string" ? this.scrub(value) : value;
    const { code, message, data } = JSON.parse(JSON.stringify(error), scrubText);
    return new RpcError(code, message, data);
  }
}

/** The length of the longest end of the secret with which the text starts. */
function overlapOf(secret: string, text: string): number {
  let length = Math.min(secret.length, text.length);
  while (length > 0 && !secret.endsWith(text.slice(0, length))) length--;
  return length;
}

/** Every string in the value, as it is and as JSON spells it. */
function spellingsIn(value: unknown): string[] {
  if (typeof value === "object" && value !== null) return Object.values(value).flatMap(spellingsIn);
  if (typeof value !== "string" || value.length < MIN_SECRET_LENGTH) return [];
  // An agent may print a header's token without its scheme.
  const token = /^(?:bearer|basic|token) (.+)$/i.exec(value)?.[1];
  // Progress is shown a line at a time, and a file that holds a secret often ends in a newline.
  const lines = value.includes("\n") ? value.split("\n").map((line) => line.trim()) : [];
  return [value, JSON.stringify(value).slice(1, -1), ...spellingsIn([token, lines])];
}
