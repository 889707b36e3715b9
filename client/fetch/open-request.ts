import { type GatewayError, unreachable } from "../error.ts";
import { STREAMED } from "../methods.ts";
import { backOff, Deferred, type Timeouts } from "../waiting.ts";
import { type Message, REFUSED, type RequestId, uniqueId } from "../wire.ts";
import type { Target } from "./attempt.ts";
import { isShuttingDown, post } from "./post.ts";

/** One of the client's requests, from its POST to its one answer. */
export class OpenRequest {
  /** The id that the gateway knows it by. */
  wireId: RequestId;
  isCancelled = false;
  /** Resolves when the gateway has taken it, or it has ended. */
  taken = new Deferred();
  private readonly life = new AbortController();
  private streaming = new Deferred();
  private offline?: ReturnType<typeof setTimeout>;
  private refusals = 0;
  private refusedSince?: number;

  constructor(
    private readonly target: Target,
    readonly request: Message & { id: RequestId },
    private readonly timeouts: Required<Timeouts>,
    /** Takes an answer that did not come on the stream. */
    private readonly onAnswer: (answer: Message) => void,
  ) {
    this.wireId = request.id;
  }

  async send(): Promise<void> {
    try {
      if (STREAMED.has(this.request.method ?? "")) await this.streaming.promise;
      if (this.isCancelled) return this.answer({ result: { stopReason: "cancelled" } });
      const answer = await post(
        this.target,
        { ...this.request, id: this.wireId },
        this.timeouts,
        this.life.signal,
      );
      if (answer) this.answer(answer);
      this.taken.resolve();
    } catch (error) {
      this.fail(error as GatewayError);
    }
  }

  /** While the stream is down, the gateway counts as away. */
  onStream(isUp: boolean): void {
    clearTimeout(this.offline);
    if (isUp) this.streaming.resolve();
    else {
      const earlier = this.streaming;
      this.streaming = new Deferred();
      void this.streaming.promise.then(earlier.resolve);
      this.offline = setTimeout(() => this.fail(unreachable(this.target.url)), this.timeouts.offlineTimeout);
    }
  }

  /** True if this answer from the stream is a refusal that sending again can get past. */
  sendsAgainAfter(answer: Message): boolean {
    if (!isShuttingDown(answer)) return false;
    this.refusedSince ??= Date.now();
    if (Date.now() - this.refusedSince >= this.timeouts.offlineTimeout) return false;
    // The gateway counts the old id as taken, and would answer a retry under it with a bare 202.
    this.wireId = uniqueId();
    this.taken.resolve();
    this.taken = new Deferred();
    void backOff(this.refusals++, this.life.signal).then(() => this.send());
    return true;
  }

  fail({ code, message }: GatewayError): void {
    this.answer({ error: { code: REFUSED, message, data: { code } } });
  }

  end(): void {
    clearTimeout(this.offline);
    this.life.abort();
    this.taken.resolve();
  }

  private answer(answer: Message): void {
    if (!this.life.signal.aborted) this.onAnswer(answer);
  }
}
