import type { IncomingHttpHeaders } from "node:http";
import { PassThrough, type Transform } from "node:stream";
import { constants, createBrotliDecompress, createUnzip } from "node:zlib";
import { createParser } from "eventsource-parser";
import { ignore } from "../async/waiting.ts";
import { parseOrSkip } from "../rpc/message.ts";

/** The most characters that are held of one event, or of a body that is not a stream of events. */
const MAX_MESSAGE = 8 * 2 ** 20;

/** Takes text, and gives the JSON texts in it. */
interface Splitter {
  feed(text: string): void;
  end(): void;
}

/** Finds the JSON messages in a copy of a response's body, as it arrives. */
export class BodyReader {
  /** Characters that held no message: cut short, too long, not JSON, or in an unknown encoding. */
  unread = 0;
  private readonly decoder: Transform;
  private readonly closed: Promise<void>;

  constructor(
    headers: IncomingHttpHeaders,
    private readonly onMessage: (message: unknown) => void,
  ) {
    const isStream = /^text\/event-stream/i.test(headers["content-type"] ?? "");
    const splitter = (isStream ? events : whole)((json) => this.parse(json));
    this.decoder = decoderFor(headers["content-encoding"]).setEncoding("utf8");
    this.decoder.on("data", (text: string) => {
      this.unread += text.length;
      splitter.feed(text);
    });
    // What came before a damaged part still counts.
    this.decoder.on("error", ignore);
    this.closed = new Promise((resolve) => this.decoder.once("close", resolve)).then(() => splitter.end());
  }

  write(chunk: Uint8Array): void {
    if (this.decoder.writable) this.decoder.write(chunk);
  }

  /** Resolves when every message has been handed over. */
  end(): Promise<void> {
    this.decoder.end();
    return this.closed;
  }

  private parse(json: string): void {
    const message = parseOrSkip(json);
    if (message === undefined) return;
    this.unread = 0;
    // Google streams one long array when it is not asked for events.
    for (const each of [message].flat()) this.onMessage(each);
  }
}

/** With these flags, a stream that was cut gives all that it holds. */
export function decoderFor(encoding = ""): Transform {
  if (/gzip|deflate/i.test(encoding)) return createUnzip({ finishFlush: constants.Z_SYNC_FLUSH });
  if (/^br$/i.test(encoding))
    return createBrotliDecompress({ finishFlush: constants.BROTLI_OPERATION_FLUSH });
  return new PassThrough();
}

function events(onJson: (json: string) => void): Splitter {
  const parser = createParser({
    maxBufferSize: MAX_MESSAGE,
    onEvent: ({ data }) => onJson(data),
    onError: ({ type }) => type === "max-buffer-size-exceeded" && parser.reset(),
  });
  // The last event may lack its blank line.
  return { feed: (text) => parser.feed(text), end: () => parser.feed("\n\n") };
}

function whole(onJson: (json: string) => void): Splitter {
  let body = "";
  return {
    feed(text) {
      if (body.length <= MAX_MESSAGE) body += text;
    },
    end: () => onJson(body),
  };
}
