import type { Socket } from "../../client/chat/socket.ts";
import { gatewayMetaOf, type Params, withGatewayMeta } from "../../src/rpc/message.ts";
import type { Folders } from "./folders.ts";
import type { OpenPrompt } from "./open-prompt.ts";

/** One of the editor's sessions, and how far its log has been passed on. */
export class RemoteSession {
  prompt?: OpenPrompt;
  folders?: Folders;
  /** The parameters that it was opened with. */
  setup: Params = {};
  seq = 0;

  /** Has the gateway send all that the editor has not had, and go on live. */
  catchUp(socket: Socket, configOptions?: unknown): Promise<unknown> {
    return socket.request(
      "session/load",
      withGatewayMeta({ ...this.setup, configOptions }, { after: this.seq }),
    );
  }

  /** Notes a notification from the log. False if it is the editor's own prompt coming back. */
  follow(method: string, params: Params): boolean {
    const { prompt } = this;
    const { seq } = gatewayMetaOf(params);
    if (typeof seq !== "number") return true;
    this.seq = seq;
    if (method === "_gateway/turn_started" && prompt && params.promptId === prompt.id) {
      prompt.logged = { turn: params.turn, lastSeq: seq + [prompt.params.prompt].flat().length };
      // A live connection is not sent its own prompt, and a later replay must not bring it either.
      this.seq = prompt.logged.lastSeq;
      prompt.started.resolve();
    } else if (prompt?.logged && seq <= prompt.logged.lastSeq) {
      this.seq = prompt.logged.lastSeq;
      return false;
    } else if (method === "_gateway/turn_ended" && prompt?.logged?.turn === params.turn)
      prompt?.ended.resolve(params);
    return true;
  }
}
