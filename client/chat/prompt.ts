import type { ContentBlock } from "@agentclientprotocol/sdk";
import { hasCode } from "../error.ts";
import { Deferred, within } from "../waiting.ts";
import { META, uniqueId } from "../wire.ts";
import type { Reply } from "./options.ts";
import type { Hidden, Turn } from "./snapshot.ts";
import type { Socket } from "./socket.ts";

/** How long a prompt that went out on a lost socket may take to show in the log. */
const STRAGGLER = 2000;

/** One message of this client's, from `sendMessage` to the end of its turn. The log says whether it arrived. */
export class Prompt {
  readonly id = uniqueId();
  /** Its turn's number, once that has started. */
  turn?: number;
  isCancelled = false;
  sendings = 0;
  private readonly started = new Deferred();
  private readonly ended = new Deferred<Turn>();

  constructor(
    readonly content: readonly ContentBlock[],
    readonly hidden?: Hidden,
  ) {}

  /** What others see of it. */
  get shown(): readonly ContentBlock[] | undefined {
    return this.hidden === "user" || this.hidden === "turn" ? undefined : this.content;
  }

  /** Call it again with each new socket, once that has caught up with the log. */
  async deliver(socket: Socket, sessionId: string): Promise<Reply> {
    if (this.turn === undefined) {
      if (this.isCancelled) return { stopReason: "cancelled", text: "" };
      await this.send(socket, sessionId);
    }
    const turn = await Promise.race([this.ended.promise, socket.lost.promise]);
    if (turn.error) throw turn.error;
    const text = turn.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
    return { stopReason: turn.stopReason ?? "end_turn", text, turn };
  }

  onStarted(turn: number): void {
    this.turn = turn;
    this.started.resolve();
  }

  onEnded(turn: Turn): void {
    if (turn.number === this.turn) this.ended.resolve(turn);
  }

  private async send(socket: Socket, sessionId: string): Promise<void> {
    const _meta = { [META]: { promptId: this.id, hidden: this.hidden } };
    this.sendings++;
    try {
      await socket.request("session/prompt", { sessionId, prompt: this.content, _meta });
    } catch (error) {
      // The turn that is in the way may be this very prompt's.
      if (this.sendings === 1 || !hasCode(error, "session_busy")) throw error;
      await within(STRAGGLER, Promise.race([this.started.promise, socket.lost.promise]), () => error);
    }
  }
}
