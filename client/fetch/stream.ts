import { createParser } from "eventsource-parser";
import { fromHttp, GatewayError } from "../error.ts";
import { backOff } from "../waiting.ts";
import { Attempt, isPassing, type Target } from "./attempt.ts";

interface Owner {
  /** Gives what to pass on in place of this message, if anything. */
  filter(message: string): string | undefined;
  onUpOrDown(): void;
  /** The gateway will not give this connection a stream. */
  onRefused(error: GatewayError): void;
}

/** One unbroken stream for the client, fed with whole events from as many of the gateway's as it takes. */
export class Stream {
  readonly body: ReadableStream<Uint8Array>;
  isUp = false;
  private output!: ReadableStreamDefaultController<Uint8Array>;
  private readonly encoder = new TextEncoder();
  private following?: AbortController;
  private lastEventId: string;
  private isClosed = false;

  constructor(
    private readonly target: Target,
    private readonly silenceTimeout: number,
    private readonly owner: Owner,
  ) {
    this.lastEventId = target.headers.get("last-event-id") ?? "0";
    this.body = new ReadableStream({
      start: (controller) => {
        this.output = controller;
      },
      cancel: () => this.close(),
    });
  }

  /** Follows the gateway's stream, from now until it is refused. */
  start(): void {
    if (this.following || this.isClosed) return;
    this.following = new AbortController();
    void this.follow(this.following.signal);
  }

  /** For a new connection under the same id. */
  reset(): void {
    this.stop();
    this.lastEventId = "0";
  }

  write(messages: string[]): void {
    if (this.isClosed || messages.length === 0) return;
    this.output.enqueue(this.encoder.encode(messages.map((message) => `data: ${message}\n\n`).join("")));
  }

  close(reason?: unknown): void {
    this.stop();
    this.isClosed = true;
    this.output.error(reason);
  }

  private stop(): void {
    this.following?.abort();
    this.following = undefined;
    this.setUp(false);
  }

  private async follow(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted; failures++) {
      const attempt = new Attempt(this.silenceTimeout, signal);
      const refusal = await this.read(attempt).catch(() => undefined);
      attempt.end();
      if (signal.aborted) return;
      if (refusal) {
        this.stop();
        return this.owner.onRefused(refusal);
      }
      if (this.isUp) failures = 0;
      this.setUp(false);
      await backOff(failures, signal);
    }
  }

  private async read(attempt: Attempt): Promise<GatewayError | undefined> {
    const response = await attempt.fetch(this.target, { "last-event-id": this.lastEventId });
    if (!response.ok || !response.body) return refusalIn(response);
    let messages: string[] = [];
    const parser = createParser({
      onEvent: ({ id, data }) => {
        const message = this.owner.filter(data);
        this.lastEventId = id ?? this.lastEventId;
        if (message !== undefined) messages.push(message);
      },
    });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      attempt.heard();
      this.setUp(true);
      parser.feed(chunk.value);
      this.write(messages);
      messages = [];
    }
    return undefined;
  }

  private setUp(isUp: boolean): void {
    if (isUp === this.isUp) return;
    this.isUp = isUp;
    this.owner.onUpOrDown();
  }
}

async function refusalIn(response: Response): Promise<GatewayError | undefined> {
  // With 409, the gateway has yet to notice that the last stream is dead.
  if (isPassing(response) || response.status === 409 || response.status === 500) return undefined;
  if (response.status !== 404) return fromHttp(response);
  const message = "The gateway no longer has this connection. Send initialize, then load the session.";
  return new GatewayError("connection_not_found", message);
}
