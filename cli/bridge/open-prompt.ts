import { randomUUID } from "node:crypto";
import type { Socket } from "../../client/chat/socket.ts";
import { hasCode } from "../../client/error.ts";
import { Deferred, within } from "../../client/waiting.ts";
import { RpcError } from "../../src/rpc/errors.ts";
import { fieldsOf, type Params, withGatewayMeta } from "../../src/rpc/message.ts";

/** How long a prompt that went out on a lost socket may take to show in the log. */
const STRAGGLER = 2000;

/** The editor's prompt, until the log has the end of its turn. */
export class OpenPrompt {
  readonly id = randomUUID();
  readonly started = new Deferred();
  readonly ended = new Deferred<Params>();
  /** Known once its turn has started. `lastSeq` is that of its last block. */
  logged?: { turn: unknown; lastSeq: number };
  isCancelled = false;
  private wasSent = false;

  constructor(readonly params: Params) {}

  /** Call it again with each new socket, once that has caught up with the log. */
  async deliver(socket: Socket): Promise<unknown> {
    if (!this.logged && this.isCancelled) return { stopReason: "cancelled" };
    if (!this.logged) await this.send(socket);
    const { result, error } = await Promise.race([this.ended.promise, socket.lost.promise]);
    if (!error) return result;
    const { code, message, data } = fieldsOf(error);
    throw new RpcError(Number(code), String(message), data);
  }

  private async send(socket: Socket): Promise<void> {
    const isRepeat = this.wasSent;
    this.wasSent = true;
    try {
      await socket.request("session/prompt", withGatewayMeta(this.params, { promptId: this.id }));
    } catch (error) {
      // The turn that is in the way may be this very prompt's.
      if (!isRepeat || !hasCode(error, "session_busy")) throw error;
      await within(STRAGGLER, this.started.promise, () => error);
    }
  }
}
