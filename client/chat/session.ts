import type { ContentBlock } from "@agentclientprotocol/sdk";
import type { Checkout, CheckoutProgress } from "../checkouts.ts";
import { GatewayError, hasCode } from "../error.ts";
import { ACP, GATEWAY } from "../methods.ts";
import type { QueuedPrompt } from "../sessions.ts";
import {
  fieldsOf,
  gatewayMetaOf,
  listOf,
  type Params,
  textOf,
  withCheckout,
  withGatewayMeta,
} from "../wire.ts";
import type { LogEvents } from "./events.ts";
import type { ChatOptions } from "./options.ts";
import type { Prompt } from "./prompt.ts";
import { Setting } from "./setting.ts";
import type { Queued, Turn, Usage } from "./snapshot.ts";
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
  /** This client's, oldest first, until their turns have ended. */
  readonly prompts = new Set<Prompt<Turn>>();
  /** This client's changes of mode or model that have yet to be answered. */
  readonly changes = new Set<Promise<void>>();
  queued: readonly Queued[] = [];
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

  /** This client's prompt that has a turn, or is on its way to one with no wait. */
  get currentPrompt(): Prompt<Turn> | undefined {
    const waits = (prompt: Prompt<Turn>) =>
      prompt.wasQueued || (gatewayMetaOf(prompt.params).whenBusy && this.transcript.latest?.facts.running);
    return [...this.prompts].find((prompt) => prompt.logged || !waits(prompt));
  }

  /** This client's prompt that the gateway has yet to show, in a turn or in the queue. */
  get sending(): Prompt<Turn> | undefined {
    return [...this.prompts].find(({ logged, wasQueued }) => !logged && !wasQueued);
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

  /** Has the prompt follow one with the same id that the session has already, if there is one. */
  recognize(prompt: Prompt<Turn>): void {
    if (prompt.logged || prompt.wasQueued) return;
    const turn = this.transcript.turnOf(prompt.id);
    if (turn) prompt.logged = { turn: turn.number, lastSeq: this.seq };
    else if (this.queued.some(({ promptId }) => promptId === prompt.id)) this.setQueue(this.queued);
    if (turn && !turn.running) prompt.ended.resolve(turn);
  }

  /** Takes a notification about the session. */
  receive(method: string, params: Params): void {
    if (method === GATEWAY.queueChanged && params.sessionId === this.id) this.setQueue(params.queued);
    const seq = Number(gatewayMetaOf(params).seq);
    if (!(seq > this.seq)) return;
    this.seq = seq;
    // What is left is from a subagent.
    if (params.sessionId !== this.id) return;
    const prompts = [...this.prompts];
    const isStart = method === GATEWAY.turnStarted || method === GATEWAY.steered;
    const started = isStart ? prompts.find((prompt) => prompt.noteStart(params)) : undefined;
    const ended =
      method === GATEWAY.turnEnded ? prompts.filter(({ logged }) => logged?.turn === params.turn) : [];
    // From `turn_completed` on, the next message may be sent.
    for (const prompt of ended) this.prompts.delete(prompt);
    if (isStart && this.queued.length > 0)
      this.queued = this.queued.filter(({ promptId }) => promptId !== params.promptId);
    if (method === GATEWAY.turnStarted) this.title = textOf(params.title) ?? this.title;
    this.transcript.apply(method, params);
    if (started) this.echo(shownOf(started));
    else if (method === ACP.update) this.observe(fieldsOf(params.update));
    else if (method === GATEWAY.settingsChanged)
      for (const name of ["mode", "model"] as const) this[name].select(textOf(params[name]));
    for (const prompt of ended) prompt.ended.resolve(this.transcript.latest?.turn);
  }

  async set(socket: Socket, name: "mode" | "model", value: string): Promise<void> {
    const [method, params] = this[name].request(value);
    await socket.request(method, { sessionId: this.id, ...params }, (answer) => {
      this[name].select(value);
      this.readSettings(fieldsOf(answer));
    });
  }

  private setQueue(list: unknown): void {
    const queued = listOf(list) as unknown as QueuedPrompt[];
    const own = new Set([...this.prompts].map(({ id }) => id));
    this.queued = queued.map((each) => ({ ...each, isOwn: own.has(each.promptId) }));
    for (const prompt of this.prompts) prompt.noteQueue(queued);
  }

  private readSettings(source: Params): void {
    this.mode.read(source);
    this.model.read(source);
  }

  private describe(answer: Params): void {
    const { agent, cwd, title, checkout, queued } = gatewayMetaOf(answer);
    this.setQueue(queued);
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
    const error = new GatewayError("turn_interrupted", "The gateway no longer has this turn. Send it again.");
    // A prompt that has yet to be logged is still sent.
    for (const { logged, ended } of this.prompts)
      if (logged) ended.resolve({ number: logged.turn, running: false, parts: [], error });
  }
}

/** What others see of a prompt. */
export function shownOf(prompt: Prompt<Turn> | undefined): readonly ContentBlock[] | undefined {
  const { hidden } = gatewayMetaOf(prompt?.params);
  return hidden === "user" || hidden === "turn" ? undefined : (prompt?.params.prompt as ContentBlock[]);
}
