import type { Connection } from "../../src/connections/connection.ts";
import type { Sink } from "../../src/connections/outbox.ts";
import { isMessage, isRequest } from "../../src/rpc/message.ts";
import { endsWithin, ignore } from "../../src/rpc/waiting.ts";

/** How much text may wait for the SDK before the outbox keeps the rest as places in the log. */
const FULL_AT = 512 * 1024;
const LAST_WORDS_GRACE = 2000;

interface Stream {
  readable: ReadableStream<unknown>;
  writable: WritableStream<never>;
}

/** Joins one connection to the SDK's transport, which sees it as an agent. */
export class Door implements Sink {
  private writer?: WritableStreamDefaultWriter<unknown>;
  private written: Promise<void> = Promise.resolve();
  private unwritten = 0;

  /** `onGreeted` runs once the answer to `initialize`, which the SDK must get first, is on its way. */
  constructor(
    readonly connection: Connection,
    private readonly onGreeted: () => void = ignore,
  ) {}

  connect({ readable, writable }: Stream): { closed: Promise<void> } {
    this.writer = (writable as WritableStream<unknown>).getWriter();
    void this.read(readable)
      .catch(ignore)
      .then(() => this.connection.close());
    return {
      closed: this.connection.closed.then(() => endsWithin(this.written, LAST_WORDS_GRACE)).then(ignore),
    };
  }

  write(messages: string[]): boolean {
    const length = messages.reduce((sum, message) => sum + message.length, 0);
    this.unwritten += length;
    this.written = this.written
      .then(async () => {
        for (const message of messages) await this.writer?.write(JSON.parse(message));
        this.unwritten -= length;
        if (this.unwritten === 0) this.connection.outbox.drained(this);
      })
      .catch(() => this.connection.close());
    return this.unwritten < FULL_AT;
  }

  end(): void {
    this.connection.close();
  }

  private async read(readable: ReadableStream<unknown>): Promise<void> {
    let isGreeted = false;
    for await (const message of readable) {
      if (!isMessage(message)) continue;
      if (isGreeted || !isRequest(message)) this.connection.receive(message);
      else {
        this.write([await this.connection.answer(message)]);
        isGreeted = true;
        this.onGreeted();
      }
    }
  }
}
