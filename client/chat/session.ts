import { GatewayError, hasCode } from "../error.ts";
import { fieldsOf, META, metaOf, type Params, textOf } from "../wire.ts";
import type { LogEvents } from "./events.ts";
import type { Prompt } from "./prompt.ts";
import { Setting } from "./setting.ts";
import type { Usage } from "./snapshot.ts";
import type { Socket } from "./socket.ts";
import { type Tell, Transcript } from "./transcript.ts";

/** What the client knows of one session, and its place in that session's log. */
export class Session {
  agent?: string;
  cwd?: string;
  title?: string;
  usage?: Usage;
  /** Its agent's answer to `initialize`, where that is not the socket's agent. */
  greeting?: Params;
  readonly mode = new Setting("mode");
  readonly model = new Setting("model");
  transcript: Transcript;
  prompt?: Prompt;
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

  async create(socket: Socket, cwd: string): Promise<void> {
    await socket.request("session/new", { cwd, mcpServers: [] }, (answer) => {
      this.id = String(fieldsOf(answer).sessionId);
      this.describe(fieldsOf(answer));
    });
  }

  /** Catches up with the log, and goes on live. */
  async load(socket: Socket): Promise<void> {
    const from = this.isReplaying && this.seq === 0 ? { turns: this.limit } : { after: this.seq };
    const params = { sessionId: this.id, cwd: "/", mcpServers: [], _meta: { [META]: from } };
    try {
      await socket.request("session/load", params, (answer) => this.describe(fieldsOf(answer)));
    } catch (error) {
      if (this.seq === 0 || !hasCode(error, "invalid_params")) throw error;
      this.startOver();
      await this.load(socket);
    }
  }

  /** Takes a notification from the log. */
  receive(method: string, params: Params): void {
    const seq = Number(metaOf(params).seq);
    if (!(seq > this.seq)) return;
    this.seq = seq;
    // What is left is from a subagent.
    if (params.sessionId !== this.id) return;
    const { prompt } = this;
    const isOwnStart = method === "_gateway/turn_started" && prompt && params.promptId === prompt.id;
    if (isOwnStart) prompt.onStarted(Number(params.turn));
    // From `turn_completed` on, the next message may be sent.
    if (method === "_gateway/turn_ended" && prompt?.turn === params.turn) this.prompt = undefined;
    if (method === "_gateway/turn_started") this.title = textOf(params.title) ?? this.title;
    this.transcript.apply(method, params);
    if (isOwnStart) this.echo(prompt);
    else if (method === "session/update") this.observe(fieldsOf(params.update));
    else if (method === "_gateway/turn_ended" && this.transcript.latest)
      prompt?.onEnded(this.transcript.latest.turn);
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
    const { agent, cwd, title } = metaOf(answer);
    [this.agent, this.cwd, this.title] = [agent, cwd, title].map(textOf);
    this.readSettings(answer);
    this.isReplaying = false;
  }

  /** A prompt is not sent back to its author. Its blocks have the next seqs, so a replay does not double them. */
  private echo({ shown = [] }: Prompt): void {
    for (const content of shown) {
      this.seq++;
      this.transcript.apply("session/update", { update: { sessionUpdate: "user_message_chunk", content } });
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
    this.prompt?.onEnded({ number: this.prompt.turn ?? 0, running: false, parts: [], error });
  }
}
