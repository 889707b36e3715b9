import { endsWithin, ignore } from "../../src/async/waiting.ts";
import type { Connection } from "../../src/connections/connection.ts";
import { SINK_BYTES, type Sink } from "../../src/connections/outbox.ts";
import { lengthOf } from "../../src/rpc/limits.ts";
import { isMessage, isRequest } from "../../src/rpc/message.ts";

const LAST_WORDS_GRACE = 2000;

/** Joins one connection to the SDK's HTTP transport, which sees it as an agent. */
export class SdkAdapter implements Sink {
  private writer?: WritableStreamDefaultWriter<unknown>;
  private written: Promise<void> = Promise.resolve();
  private unwritten = 0;
  private streams = 0;

  constructor(readonly connection: Connection) {}

  connect({ readable, writable }: ReadableWritablePair<unknown, never>): { closed: Promise<void> } {
    this.writer = (writable as WritableStream<unknown>).getWriter();
    void this.read(readable)
      .catch(ignore)
      .then(() => this.connection.close());
    return {
      closed: this.connection.closed.then(() => endsWithin(this.written, LAST_WORDS_GRACE)).then(ignore),
    };
  }

  /** The client counts as there while any of its streams is open. */
  async whileStreaming(ended: Promise<void>): Promise<void> {
    if (this.streams++ === 0) this.connection.openStream(this);
    await ended;
    if (--this.streams === 0) this.connection.onStreamClosed(this);
  }

  write(messages: string[]): boolean {
    const { outbox } = this.connection;
    const length = lengthOf(messages);
    this.unwritten += length;
    this.written = this.written
      .then(async () => {
        for (const message of messages) await this.writer?.write(JSON.parse(message));
        this.unwritten -= length;
        if (this.unwritten === 0) outbox.drained(this);
      })
      .catch(() => this.connection.close());
    return this.unwritten < SINK_BYTES;
  }

  end(): void {
    this.connection.close();
  }

  private async read(readable: ReadableStream<unknown>): Promise<void> {
    let isInitialized = false;
    for await (const message of readable) {
      if (!isMessage(message)) continue;
      if (isInitialized || !isRequest(message)) this.connection.receive(message);
      else {
        // The SDK must get this answer first, and no stream is open yet.
        this.write([await this.connection.answer(message)]);
        isInitialized = true;
      }
    }
  }
}
