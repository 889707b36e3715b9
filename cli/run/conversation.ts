import { fetchJson, routeOf } from "../../client/chat/http.ts";
import type { Changes, Verified } from "../../client/checkouts.ts";
import { hasCode } from "../../client/error.ts";
import { AgentChatClient, type ChatOptions, GatewayError, type Queued } from "../../client/index.ts";
import { failedSetupIn, outcomeOf, type RunResult } from "../../client/runs.ts";
import type { WhenBusy } from "../../client/sessions.ts";
import { fieldsOf } from "../../client/wire.ts";
import { ignore, sleep } from "../../src/async/waiting.ts";
import { messageOf } from "../../src/rpc/errors.ts";
import { explained } from "../remote.ts";
import type { Asker } from "./asker.ts";

const BUSY_PAUSE = 250;

/** One prompt to one agent, which ends in the same result as a run over HTTP. */
export class Conversation {
  readonly client: AgentChatClient;
  private readonly result: RunResult = { agent: "", text: "", stopReason: null, durationMs: 0, rejected: [] };
  private isInTurn = false;
  /** Its prompt has started a turn, and not steered another's. */
  private hasStartedTurn = false;
  private isCancelled = false;

  constructor(
    private readonly options: ChatOptions,
    asker: Asker,
    private readonly whenBusy?: WhenBusy,
  ) {
    const { result } = this;
    this.client = new AgentChatClient(options);
    this.client.on("permission_required", ({ permission }) => {
      if (this.isOwnTurn()) asker.ask(this.client, permission);
    });
    this.client.on("text_delta", ({ delta, replayed }) => {
      if (!replayed && this.isOwnTurn()) result.text += delta;
    });
    this.client.on("permission_decided", ({ decision, title, kind, by, rule, replayed }) => {
      if (!replayed && decision === "deny" && this.isOwnTurn())
        result.rejected.push({ title, kind, by, rule });
    });
    this.client.on("turn_started", ({ replayed }) => {
      this.hasStartedTurn ||= !replayed && this.isOwnTurn();
    });
    this.client.on("turn_completed", ({ turn, replayed }) => {
      if (!replayed && this.isOwnTurn()) result.usage = turn.usage;
    });
    if (whenBusy) {
      const stop = this.client.on("change", () => {
        if (!this.queued) return;
        console.error(
          `The session is at work, so the prompt ${whenBusy === "steer" ? "steers that turn if it can" : "waits"}.`,
        );
        stop();
      });
    }
  }

  /** A session that goes on may be in someone else's turn, whose words and questions are theirs. */
  readonly isOwnTurn = (): boolean =>
    !this.options.sessionId || (this.isInTurn && !this.client.snapshot.sending && !this.queued);

  /** A failure is part of the result. */
  async send(prompt: string): Promise<RunResult> {
    const { client, result } = this;
    const start = performance.now();
    await this.converse(prompt)
      .catch(explained)
      .catch((error: unknown) => this.fail(error));
    result.durationMs = Math.round(performance.now() - start);
    const { agent = this.options.agent ?? "", sessionId, checkout } = client.snapshot;
    if (checkout) await this.inspect(String(sessionId)).catch((error: unknown) => this.fail(error));
    client.close();
    return { ...result, agent, sessionId, checkout, outcome: outcomeOf(result) };
  }

  /** Closing the socket is what stops a checkout or a `verify`. A turn would go on. */
  cancel(): void {
    this.isCancelled = true;
    if (this.isInTurn) this.stopPrompt().catch(ignore);
    else this.client.close();
  }

  private get queued(): Queued | undefined {
    return this.client.snapshot.queued.find(({ isOwn }) => isOwn);
  }

  private async stopPrompt(): Promise<void> {
    const { client, whenBusy } = this;
    // Until the gateway has said where the prompt is, a cancel could hit someone else's turn.
    while (whenBusy && client.snapshot.sending) await sleep(BUSY_PAUSE);
    const { queued } = this;
    if (!this.isInTurn || (queued && (await client.withdraw(queued.promptId)))) return;
    if (whenBusy === "steer" && !this.hasStartedTurn) client.close();
    else await client.cancel();
  }

  private async converse(prompt: string): Promise<void> {
    await this.client.connect();
    this.isInTurn = true;
    const { whenBusy } = this;
    const { stopReason } = await this.client.sendMessage(prompt, { whenBusy }).finally(() => {
      this.isInTurn = false;
    });
    this.result.stopReason = stopReason;
  }

  private async inspect(sessionId: string): Promise<void> {
    const { result, options } = this;
    const route = routeOf(options.url, `/v2/sessions/${sessionId}/changes`);
    const { verify: _earlier, ...changes } = await fetchJson<Changes>(route, {
      token: options.token,
      signal: null,
    });
    result.changes = changes;
    if (!this.isCancelled && !result.error && result.stopReason !== "cancelled")
      result.verify = await this.verify();
  }

  /** The next queued prompt may have been first. */
  private verify(): Promise<Verified | undefined> {
    return this.client.verify().catch(async (error: unknown) => {
      if (!hasCode(error, "session_busy")) throw error;
      await sleep(BUSY_PAUSE);
      return this.verify();
    });
  }

  private fail(error: unknown): void {
    const code = error instanceof GatewayError ? error.code : "internal_error";
    if (hasCode(error, "closed", "request_cancelled")) this.result.stopReason = "cancelled";
    else this.result.error ??= { code, message: messageOf(error), ...failedSetupIn(fieldsOf(error).data) };
  }
}
