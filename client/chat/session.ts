import type { ContentBlock } from "@agentclientprotocol/sdk";
import type { Checkout, CheckoutProgress } from "../checkouts.ts";
import { GatewayError, hasCode } from "../error.ts";
import { ACP, GATEWAY } from "../methods.ts";
import { fieldsOf, gatewayMetaOf, type Params, textOf, withCheckout, withGatewayMeta } from "../wire.ts";
import type { LogEvents } from "./events.ts";
import type { ChatOptions } from "./options.ts";
import type { Prompt } from "./prompt.ts";
import { Setting } from "./setting.ts";
import type { Turn, Usage } from "./snapshot.ts";
import type { Socket } from "./socket.ts";
import { type Tell, Transcript } from "./transcript.ts";

/** What the client knows of one session, and its place in that session's log. */
export class Session {
  agent?: string;
  cwd?: string;
  checkout?: Checkout;
  checkoutProgress?: CheckoutProgress;
  title?: string;
  usage?: Usage;
  /** Its agent's answer to `initialize`, where that is not the socket's agent. */
  initializeResult?: Params;
  readonly mode = new Setting("mode");
  readonly model = new Setting("model");
  transcript: Transcript;
  prompt?: Prompt<Turn>;
  /** Until the first load is over, all that comes is history. */
  isReplaying = true;
  private seq = 0;

  constructor(
    /** Absent until the session has been made. */
    public id: string | undefined,
    private readonly limit: number | undefined,
    private readonly tell: Tell,
  ) {
    if (limit !== undefined && !(Number.isInteger(limit) && limit >= 1))
      throw new RangeError(`replay.limit counts turns, so it is a whole number from 1, not ${limit}.`);
    this.transcript = new Transcript(tell);
  }

  async create(socket: Socket, { cwd = "/", ...options }: ChatOptions): Promise<void> {
    const params = withCheckout({ cwd, mcpServers: [] }, options);
    try {
      await socket.request(ACP.newSession, params, (answer) => {
        this.id = String(fieldsOf(answer).sessionId);
        this.describe(fieldsOf(answer));
      });
    } finally {
      this.checkoutProgress = undefined;
    }
  }

  /** Catches up with the log, and goes on live. */
  async load(socket: Socket): Promise<void> {
    const from = this.isReplaying && this.seq === 0 ? { turns: this.limit } : { after: this.seq };
    const params = withGatewayMeta({ sessionId: this.id, cwd: "/", mcpServers: [] }, from);
    try {
      await socket.request(ACP.loadSession, params, (answer) => this.describe(fieldsOf(answer)));
    } catch (error) {
      if (this.seq === 0 || !hasCode(error, "invalid_params")) throw error;
      this.startOver();
      await this.load(socket);
    }
  }

  /** Takes a notification from the log. */
  receive(method: string, params: Params): void {
    const seq = Number(gatewayMetaOf(params).seq);
    if (!(seq > this.seq)) return;
    this.seq = seq;
    // What is left is from a subagent.
    if (params.sessionId !== this.id) return;
    const { prompt } = this;
    const isOwnStart = method === GATEWAY.turnStarted && prompt?.noteStart(params);
    // From `turn_completed` on, the next message may be sent.
    if (method === GATEWAY.turnEnded && prompt?.logged?.turn === params.turn) this.prompt = undefined;
    if (method === GATEWAY.turnStarted) this.title = textOf(params.title) ?? this.title;
    this.transcript.apply(method, params);
    if (isOwnStart) this.echo(shownOf(prompt));
    else if (method === ACP.update) this.observe(fieldsOf(params.update));
    else if (method === GATEWAY.settingsChanged)
      for (const name of ["mode", "model"] as const) this[name].select(textOf(params[name]));
    else if (method === GATEWAY.turnEnded && this.transcript.latest && prompt?.logged?.turn === params.turn)
      prompt?.ended.resolve(this.transcript.latest.turn);
  }

  async set(socket: Socket, name: "mode" | "model", value: string): Promise<void> {
    const [method, params] = this[name].request(value);
    await socket.request(method, { sessionId: this.id, ...params }, (answer) => {
      this[name].select(value);
      this.readSettings(fieldsOf(answer));
    });
  }

  private readSettings(source: Params): void {
    this.mode.read(source);
    this.model.read(source);
  }

  private describe(answer: Params): void {
    const { agent, cwd, title, checkout } = gatewayMetaOf(answer);
    this.checkout = checkout as Checkout | undefined;
    [this.agent, this.cwd, this.title] = [agent, cwd, title].map(textOf);
    this.readSettings(answer);
    this.isReplaying = false;
  }

  /** A prompt is not sent back to its author. Its blocks have the next seqs, so a replay does not double them. */
  private echo(shown: readonly ContentBlock[] = []): void {
    for (const content of shown) {
      this.seq++;
      this.transcript.apply(ACP.update, { update: { sessionUpdate: "user_message_chunk", content } });
    }
  }

  private observe(update: Params): void {
    const kind = update.sessionUpdate;
    if (kind === "current_mode_update" || kind === "config_option_update") this.readSettings(update);
    else if (kind === "session_info_update") this.title = textOf(update.title) ?? this.title;
    else if (kind === "usage_update") {
      const { used, size, cost } = update as LogEvents["usage"]["usage"];
      this.usage = { used: Number(used), size: Number(size), cost };
      this.tell("usage", { usage: this.usage });
    }
  }

  /** The log is shorter than what was seen of it, as after the gateway was restored from a backup. */
  private startOver(): void {
    this.seq = 0;
    this.isReplaying = true;
    this.transcript = new Transcript(this.tell);
    // A prompt that has yet to be logged is still sent.
    if (!this.prompt?.logged) return;
    const error = new GatewayError("turn_interrupted", "The gateway no longer has this turn. Send it again.");
    this.prompt.ended.resolve({ number: this.prompt.logged.turn, running: false, parts: [], error });
  }
}

/** What others see of a prompt. */
export function shownOf(prompt: Prompt<Turn> | undefined): readonly ContentBlock[] | undefined {
  const { hidden } = gatewayMetaOf(prompt?.params);
  return hidden === "user" || hidden === "turn" ? undefined : (prompt?.params.prompt as ContentBlock[]);
}
