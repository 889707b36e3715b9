import { parseOrSkip } from "../../rpc/message.ts";

export type Piece = { type: "text"; text: string } | { type: "event"; tag: string; data: unknown };

/** The most characters that are held back after an opening tag. Anything longer stays text. */
export const MAX_TAG_LENGTH = 2 ** 20;
const MAX_DEPTH = 200;

const OPENERS = ["<SYS_JSON>", "<SYS_BLOCK>"];
const OPENER = /<(SYS_JSON|SYS_BLOCK)>/g;
const OUTSIDE_STRINGS = new Set(["\t\r\n ,:", "0123456789.+-eE", "true", "false", "null"].join(""));

/**
 * Finds JSON between structured tags in streamed text, with the same result however the text is split.
 * In `event` mode the event replaces the tagged text, and in `both` it follows it.
 */
export class TagScanner {
  /** Text that may yet turn out to be a tag. */
  #held = "";
  #capture?: Capture;

  constructor(private readonly mode: "event" | "both") {}

  push(text: string): Piece[] {
    // Only the new text is read while a tag stays open, which keeps small chunks linear.
    const stillOpen = this.#capture?.read(text, 0) === "open";
    this.#held += text;
    return stillOpen ? [] : this.#scan(false);
  }

  /** Gives up what was held back. The scanner can be used again afterwards. */
  flush(): Piece[] {
    return this.#scan(true);
  }

  #scan(atEnd: boolean): Piece[] {
    const text = this.#held;
    const pieces: Piece[] = [];
    let given = 0;
    const giveText = (end: number) => {
      if (end > given) pieces.push({ type: "text", text: text.slice(given, end) });
      given = Math.max(given, end);
    };
    let holdFrom = atEnd ? text.length : startOfHalfOpener(text);
    this.#capture = undefined;

    for (const { 0: opener, 1: tag = "", index } of text.matchAll(OPENER)) {
      if (index < given) continue;
      const capture = new Capture(tag);
      const start = index + opener.length;
      const state = capture.read(text, start);
      if (state === "open" && !atEnd) {
        this.#capture = capture;
        holdFrom = index;
        break;
      }
      const end = start + capture.length;
      const data =
        state === "closed" ? parseOrSkip(text.slice(start, end - capture.closer.length)) : undefined;
      if (data === undefined) continue;
      giveText(this.mode === "both" ? end : index);
      pieces.push({ type: "event", tag, data });
      given = end;
    }

    giveText(holdFrom);
    this.#held = text.slice(given);
    return pieces;
  }
}

/**
 * Follows the text after an opening tag closely enough to pass over a closing tag inside a JSON string,
 * and to give up at the first character that JSON cannot have, so that prose about a tag keeps streaming.
 * A `<` outside a string ends a capture, so at most two overlap and the whole scan stays linear.
 */
class Capture {
  readonly closer: string;
  length = 0;
  #place: "value" | "string" | "escape" = "value";
  #depth = 0;
  #closerRead = 0;

  constructor(tag: string) {
    this.closer = `</${tag}>`;
  }

  read(text: string, from: number): "open" | "closed" | "invalid" {
    for (let at = from; at < text.length; at++) {
      if (++this.length > MAX_TAG_LENGTH || !this.#accept(text.charAt(at))) return "invalid";
      if (this.#closerRead === this.closer.length) return "closed";
    }
    return "open";
  }

  #accept(character: string): boolean {
    if (this.#place !== "value") {
      if (this.#place === "escape") this.#place = "string";
      else if (character === "\\") this.#place = "escape";
      else if (character === '"') this.#place = "value";
      return character >= " ";
    }
    if (this.#closerRead > 0 || character === "<") return character === this.closer[this.#closerRead++];
    if (character === "{" || character === "[") return ++this.#depth <= MAX_DEPTH;
    if (character === "}" || character === "]") return --this.#depth >= 0;
    if (character !== '"') return OUTSIDE_STRINGS.has(character);
    this.#place = "string";
    return true;
  }
}

function startOfHalfOpener(text: string): number {
  const last = text.lastIndexOf("<");
  return last >= 0 && OPENERS.some((opener) => opener.startsWith(text.slice(last))) ? last : text.length;
}
