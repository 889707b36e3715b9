import { MAX_MESSAGE_BYTES } from "../../client/wire.ts";
import { SCANNED_LENGTH } from "./limits.ts";

const NEWLINE = 0x0a;

/** JSON as one line. Some readers, such as Node 24's readline, also end a line at Unicode's separators. */
export function lineOf(json: string): string {
  return `${json.replaceAll("\u2028", "\\u2028").replaceAll("\u2029", "\\u2029")}\n`;
}

export interface LineHandlers {
  line(text: string): void;
  /** A line past the limit, of which only the two ends were kept. */
  oversize(head: string, tail: string): void;
}

/** Splits a byte stream into lines, in linear time and with bounded memory. */
export class LineSplitter {
  private parts: Buffer[] = [];
  private length = 0;
  private oversizeHead?: string;

  constructor(
    private readonly handlers: LineHandlers,
    private readonly limit = MAX_MESSAGE_BYTES,
  ) {}

  /** How long the line that has not ended is so far. */
  get unfinished(): number {
    return this.length;
  }

  /** How much of that line is in memory. */
  get held(): number {
    return this.oversizeHead === undefined ? this.length : 2 * SCANNED_LENGTH;
  }

  push(chunk: Buffer): void {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      if (this.length === 0 && end - start <= this.limit) {
        this.handlers.line(chunk.toString("utf8", start, end));
      } else {
        this.hold(chunk.subarray(start, end));
        this.flush();
      }
      start = end + 1;
    }
    if (start < chunk.length) this.hold(chunk.subarray(start));
  }

  /** Ends the line that is being held, as at the end of the stream. */
  flush(): void {
    if (this.length === 0) return;
    const text = Buffer.concat(this.parts).toString();
    const head = this.oversizeHead;
    this.parts = [];
    this.length = 0;
    this.oversizeHead = undefined;
    if (head === undefined) this.handlers.line(text);
    else this.handlers.oversize(head, text);
  }

  private hold(part: Buffer): void {
    this.parts.push(part);
    this.length += part.length;
    if (this.length <= this.limit) return;
    const held = Buffer.concat(this.parts);
    this.oversizeHead ??= held.toString("utf8", 0, SCANNED_LENGTH);
    this.parts = [held.subarray(-SCANNED_LENGTH)];
  }
}
