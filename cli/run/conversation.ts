import { fetchJson, routeOf } from "../../client/chat/http.ts";
import type { Changes } from "../../client/checkouts.ts";
import { hasCode } from "../../client/error.ts";
import { AgentChatClient, type ChatOptions, GatewayError } from "../../client/index.ts";
import { failedSetupIn, outcomeOf, type RunResult } from "../../client/runs.ts";
import { fieldsOf } from "../../client/wire.ts";
import { ignore } from "../../src/async/waiting.ts";
import { messageOf } from "../../src/rpc/errors.ts";
import { explained } from "../remote.ts";
import type { Asker } from "./asker.ts";

/** One prompt to one agent, which ends in the same result as a run over HTTP. */
export class Conversation {
  readonly client: AgentChatClient;
  private readonly result: RunResult = { agent: "", text: "", stopReason: null, durationMs: 0, rejected: [] };
  private isInTurn = false;
  private isCancelled = false;

  constructor(
    private readonly options: ChatOptions,
    asker: Asker,
  ) {
    const { result } = this;
    this.client = new AgentChatClient(options);
    this.client.on("permission_required", ({ permission }) => {
      // A session that goes on may be in someone else's turn, whose questions are theirs to answer.
      if (!options.sessionId || this.hasOwnTurn()) asker.ask(this.client, permission);
    });
    this.client.on("text_delta", ({ delta, replayed }) => {
      if (!replayed) result.text += delta;
    });
    this.client.on("permission_decided", ({ decision, title, kind, by, rule, replayed }) => {
      if (!replayed && decision === "deny") result.rejected.push({ title, kind, by, rule });
    });
    this.client.on("turn_completed", ({ turn, replayed }) => {
      if (!replayed) result.usage = turn.usage;
    });
  }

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
    if (this.isInTurn) this.client.cancel().catch(ignore);
    else this.client.close();
  }

  private async converse(prompt: string): Promise<void> {
    await this.client.connect();
    this.isInTurn = true;
    const { stopReason } = await this.client.sendMessage(prompt).finally(() => {
      this.isInTurn = false;
    });
    this.result.stopReason = stopReason;
  }

  private hasOwnTurn(): boolean {
    return this.isInTurn && !this.client.snapshot.sending;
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
      result.verify = await this.client.verify();
  }

  private fail(error: unknown): void {
    const code = error instanceof GatewayError ? error.code : "internal_error";
    if (hasCode(error, "closed", "request_cancelled")) this.result.stopReason = "cancelled";
    else this.result.error ??= { code, message: messageOf(error), ...failedSetupIn(fieldsOf(error).data) };
  }
}
