import { GatewayError } from "../error.ts";
import { ACP } from "../methods.ts";
import { Deferred, type Timeouts } from "../waiting.ts";
import { gatewayMetaOf, type Message, REFUSED, type RequestId } from "../wire.ts";
import type { Target } from "./attempt.ts";
import { OpenRequest } from "./open-request.ts";
import { post } from "./post.ts";
import { Stream } from "./stream.ts";

const IN_USE = {
  code: REFUSED,
  message: "This gatewayFetch() is in use. Call it once for each client.",
  data: { code: "connection_in_use" },
};

/** One client's stream and open requests. An HTTP error would kill the client, so it is never given one. */
export class Exchange {
  private readonly requests = new Set<OpenRequest>();
  private stream?: Stream;
  private life = new AbortController();
  private isNextPostForeign = false;

  constructor(private readonly timeouts: Required<Timeouts>) {}

  get isInUse(): boolean {
    return this.stream !== undefined;
  }

  listen(target: Target, signal?: AbortSignal | null): Response {
    // A client swallows its stream's errors, so a second one is told in the POST that follows its GET.
    this.isNextPostForeign = this.isInUse;
    if (this.isInUse) throw new TypeError(IN_USE.message);
    const stream = new Stream(target, this.timeouts.silenceTimeout, {
      filter: (message) => this.filter(message),
      onUpOrDown: () => {
        for (const open of this.requests) open.onStream(stream.isUp);
      },
      onRefused: (error) => this.failAll(error),
    });
    this.stream = stream;
    this.life = new AbortController();
    signal?.addEventListener("abort", () => {
      this.failAll(new GatewayError("connection_closed", "The client has disconnected."));
      this.life.abort();
      this.stream = undefined;
      stream.close(signal.reason);
    });
    return new Response(stream.body, { headers: { "content-type": "text/event-stream" } });
  }

  async post(target: Target, message: Message): Promise<Response> {
    const { id, method } = message;
    if (this.isNextPostForeign) {
      this.isNextPostForeign = false;
      return Response.json({ jsonrpc: "2.0", id, error: IN_USE });
    }
    const answer =
      id === undefined || method === undefined
        ? await this.tell(target, message)
        : await this.request(target, { ...message, id });
    return answer ? Response.json(answer) : new Response(null, { status: 202 });
  }

  /** A notification or a reply has no answer to carry a failure. */
  private async tell(target: Target, message: Message): Promise<undefined> {
    if (message.method === ACP.cancel) await this.holdCancel(message.params?.sessionId);
    await post(target, message, this.timeouts, this.life.signal).catch(() => {});
    return undefined;
  }

  /** A cancel that overtook its prompt would cancel nothing. */
  private async holdCancel(sessionId: unknown): Promise<void> {
    const prompts = this.promptsIn(sessionId);
    // A cancel is for the running turn, and leaves the queue alone.
    for (const prompt of prompts) prompt.isCancelled = !mayWait(prompt.request);
    await Promise.all(prompts.map(({ taken }) => taken.promise));
  }

  private promptsIn(sessionId: unknown): OpenRequest[] {
    return [...this.requests].filter(
      ({ request }) => request.method === ACP.prompt && request.params?.sessionId === sessionId,
    );
  }

  private request(target: Target, request: Message & { id: RequestId }): Promise<Message | undefined> {
    const isInitialize = request.method === ACP.initialize;
    const inBody = new Deferred<Message | undefined>();
    let isBodyOpen = true;
    const open = new OpenRequest(target, request, this.timeouts, (answer) => {
      const message = this.finish(open, answer);
      // A stream opened sooner would race the connection's creation.
      if (isInitialize && !answer.error) this.stream?.start();
      if (isBodyOpen) inBody.resolve(message);
      else this.stream?.write([JSON.stringify(message)]);
    });
    if (isInitialize) {
      this.failAll(new GatewayError("connection_closed", "A new initialize replaced the connection."));
      this.stream?.reset();
    } else this.stream?.start();
    const ahead = mayWait(request) ? this.promptsIn(request.params?.sessionId) : [];
    this.requests.add(open);
    open.onStream(this.stream?.isUp ?? true);
    void open.taken.promise.then(() => {
      isBodyOpen = false;
      inBody.resolve(undefined);
    });
    // POSTs can overtake each other, and prompts that may wait must keep their order.
    if (ahead.length > 0) void Promise.all(ahead.map(({ taken }) => taken.promise)).then(() => open.send());
    else void open.send();
    return inBody.promise;
  }

  private filter(text: string): string | undefined {
    const message: Message = JSON.parse(text);
    if (message.method !== undefined) return text;
    const open = [...this.requests].find(({ wireId }) => wireId === message.id);
    if (!open || open.sendsAgainAfter(message)) return undefined;
    return JSON.stringify(this.finish(open, message));
  }

  private finish(open: OpenRequest, answer: Message): Message & { jsonrpc: string } {
    this.requests.delete(open);
    open.end();
    return { ...answer, jsonrpc: "2.0", id: open.request.id };
  }

  private failAll(error: GatewayError): void {
    for (const open of this.requests) open.fail(error);
  }
}

function mayWait({ method, params }: Message): boolean {
  return method === ACP.prompt && gatewayMetaOf(params).whenBusy !== undefined;
}
