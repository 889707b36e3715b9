import { randomUUID } from "node:crypto";
import {
  type AgentContext,
  type ContentBlock,
  RequestError,
  type SessionUpdate,
  type StopReason,
} from "@agentclientprotocol/sdk";
import { readHistory, save, startHistory } from "./history.ts";
import { playTurn, shorten } from "./scripts.ts";
import { DEFAULT_SETTINGS, type Settings, withChoice } from "./settings.ts";

export class Session {
  #running?: AbortController;

  private constructor(
    readonly id: string,
    private readonly cwd: string,
    public settings: Settings,
    private turns: number,
  ) {}

  static create(cwd: string): Session {
    const id = randomUUID();
    startHistory(id, { cwd });
    return new Session(id, cwd, DEFAULT_SETTINGS, 0);
  }

  static restore(id: string, cwd: string): Session {
    const { settings = DEFAULT_SETTINGS, turns } = readHistory(id);
    return new Session(id, cwd, settings, turns.length);
  }

  async replay(client: AgentContext): Promise<void> {
    for (const update of readHistory(this.id).turns.flat()) await this.notify(client, update);
  }

  choose(option: string, value: unknown): void {
    this.settings = withChoice(this.settings, option, value);
    save(this.id, { settings: this.settings });
  }

  async prompt(prompt: ContentBlock[], client: AgentContext, request: AbortSignal): Promise<StopReason> {
    if (this.#running) throw RequestError.invalidRequest({}, "a turn is running; wait for it or cancel it");
    this.#running = new AbortController();
    const { signal } = this.#running;
    const cancel = () => this.cancel();
    request.addEventListener("abort", cancel);

    const text = prompt.map((block) => (block.type === "text" ? block.text : `[${block.type}]`)).join(" ");
    const updates = prompt.map(
      (content): SessionUpdate => ({ sessionUpdate: "user_message_chunk", content }),
    );
    const number = ++this.turns;
    try {
      await playTurn({
        text,
        number,
        cwd: this.cwd,
        signal,
        send: async (update) => {
          signal.throwIfAborted();
          updates.push(update);
          await this.notify(client, update);
        },
        ask: (question) => client.request("session/request_permission", { sessionId: this.id, ...question }),
      });
      return "end_turn";
    } catch (error) {
      if (signal.aborted) return "cancelled";
      throw error;
    } finally {
      this.#running = undefined;
      request.removeEventListener("abort", cancel);
      save(this.id, { turn: updates, title: number === 1 ? shorten(text) : undefined });
    }
  }

  cancel(): void {
    this.#running?.abort();
  }

  notify(client: AgentContext, update: SessionUpdate): Promise<void> {
    return client.notify("session/update", { sessionId: this.id, update });
  }
}
