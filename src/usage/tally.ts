import { addUsage, type Usage } from "../../client/usage.ts";
import { endsWithin } from "../async/waiting.ts";
import type { RpcError } from "../rpc/errors.ts";
import type { UsageRecord } from "../store/tables/usage.ts";

/** An agent can end its turn a moment before the gateway sees the end of its last call. */
const STRAGGLER_WAIT = 250;

export type Tokens = Pick<UsageRecord, `${"input" | "output" | "cached" | "cacheWrite" | "reasoning"}Tokens`>;

export interface MeteredTurn {
  user: string;
  agent: string;
  sessionId: string;
  /** The session's choice, as the agent names it. */
  model?: string;
  /** Ends the turn with this error. */
  stop(error: RpcError): void;
}

/** What one running turn has used. */
export class Tally {
  readonly startedAt = Date.now();
  /** Whether the proxy has seen a call that is, or may be, this turn's. */
  isProxied = false;
  usage?: Usage;
  /** The same tokens, with the kinds that `usage` does not tell apart. */
  tokens?: Tokens;
  /** Why the model gave no answer to the conversation, if it gave none in the end. */
  failure?: string;
  private hasEnded = false;
  private wasAnswered = false;
  private readonly open = new Set<Promise<unknown>>();
  private counted?: Promise<unknown>;

  constructor(readonly turn: MeteredTurn) {}

  /** A call can wait for its budget past the turn's end. A cancel would then hit the session's next turn. */
  stop(error: RpcError): void {
    if (!this.hasEnded) this.turn.stop(error);
  }

  noteCall(ended: Promise<unknown>): void {
    this.isProxied = true;
    this.open.add(ended);
    void ended.then(() => this.open.delete(ended));
  }

  /** Unless the call `isOwn`, it may be another turn's, so its failure counts only while no call has been answered. */
  noteVerdict(failure: string | undefined, isOwn: boolean): void {
    if (failure === undefined || isOwn || !this.wasAnswered) this.failure = failure;
    this.wasAnswered ||= failure === undefined;
  }

  add(counting: Promise<UsageRecord | undefined>): void {
    this.counted = Promise.all([counting, this.counted]).then(([record]) => {
      if (!record) return;
      const unpricedRequests = record.usd === null ? 1 : 0;
      this.usage = addUsage(this.usage, { ...record, requests: 1, unpricedRequests });
      const { cacheWriteTokens = 0, reasoningTokens = 0 } = this.tokens ?? {};
      this.tokens = {
        ...this.usage,
        cacheWriteTokens: cacheWriteTokens + record.cacheWriteTokens,
        reasoningTokens: reasoningTokens + record.reasoningTokens,
      };
    });
  }

  /** Waits a moment for open calls. One that goes on for longer counts toward its session, but not toward the turn. */
  async end(): Promise<void> {
    this.hasEnded = true;
    if (this.open.size > 0) await endsWithin(Promise.all(this.open), STRAGGLER_WAIT);
    await this.counted;
  }
}
