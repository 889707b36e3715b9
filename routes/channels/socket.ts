import type { Socket } from "node:net";
import type { FastifyRequest } from "fastify";
import type { WebSocket } from "ws";
import { type Control, MAX_CHUNK_BYTES, WINDOW } from "../../client/channel/channel.ts";
import { GatewayError } from "../../client/error.ts";
import { onAbort } from "../../src/async/waiting.ts";
import { isRefusal, Refusal, reasonOf, toRpcError } from "../../src/rpc/errors.ts";
import type { Pacer } from "../../src/users/pacer.ts";
import { keepBeating } from "../heartbeats.ts";

/** Charged to the user's pacer, as the bytes of JSON that take about as long. A chunk is only copied. */
const MESSAGE_COST = 1024;
const BYTES_PER_COST = 4;
/** More than a client that keeps to the window can leave unread. */
const MAX_UNREAD_BYTES = 2 * WINDOW * MAX_CHUNK_BYTES;
const MAX_QUIET_BEATS = 2;

type Message = string | Uint8Array;

/** The gateway's side of a channel's WebSocket. It ends with its token, and says why it ends. */
export class ChannelSocket {
  /** It may throw, which ends the channel. */
  onMessage?: (message: Message) => void;
  private readonly ending = new AbortController();
  /** Aborts with the reason. */
  readonly ended = this.ending.signal;
  readonly pacer: Pacer;
  private readonly raw: Socket;
  private bytesRead = 0;
  private quietBeats = 0;

  constructor(
    private readonly socket: WebSocket,
    { raw, share, bearer }: FastifyRequest,
  ) {
    this.raw = raw.socket;
    this.pacer = share.pacer;
    socket.on("message", (data: Buffer, isBinary) =>
      this.paced(data.length, () => this.onMessage?.(isBinary ? data : data.toString())),
    );
    // `ws` has answered it.
    socket.on("ping", () => this.paced(0, () => this.dropIfUnread()));
    socket.on("pong", () => this.paced(0, () => {}));
    socket.on("error", () => this.close());
    const stopBeating = keepBeating(this);
    const stopWatching = bearer.onEnded((reason) => this.fail(reason));
    socket.on("close", () => {
      stopBeating();
      stopWatching();
      this.close();
    });
  }

  transmit(message: Message): void {
    if (this.ended.aborted) return;
    this.pacer.spend(costOf(message.length));
    this.socket.send(message);
    this.dropIfUnread();
  }

  /** Ends it when the signal aborts, with that reason unless it was only closed. */
  endWith(signal: AbortSignal): void {
    const watch = onAbort(signal, (reason) =>
      isRefusal(reason, "request_cancelled") ? this.close() : this.fail(reason),
    );
    onAbort(this.ended, watch[Symbol.dispose]);
  }

  fail(error: unknown): void {
    if (this.ended.aborted) return;
    const reason = error instanceof GatewayError ? error : toRpcError(error);
    const code = reason instanceof GatewayError ? reason.code : String(reasonOf(reason));
    this.close({ type: "error", code, message: reason.message }, reason);
  }

  close(last?: Control, reason: Error = new Refusal("request_cancelled", "The channel was closed.")): void {
    if (this.ended.aborted) return;
    if (last) this.socket.send(JSON.stringify(last));
    this.socket.close(1000);
    this.ending.abort(reason);
  }

  /** A page cannot see a ping, so it is sent a message too. */
  beat(): void {
    this.quietBeats = this.raw.bytesRead === this.bytesRead ? this.quietBeats + 1 : 0;
    this.bytesRead = this.raw.bytesRead;
    if (this.quietBeats > MAX_QUIET_BEATS) this.socket.terminate();
    else this.socket.ping();
    this.transmit(JSON.stringify({ type: "beat" } satisfies Control));
  }

  private paced(bytes: number, work: () => void): void {
    const isDone = this.pacer.run(() => {
      this.pacer.spend(costOf(bytes));
      this.socket.resume();
      try {
        if (!this.ended.aborted) work();
      } catch (error) {
        this.fail(error);
      }
    });
    if (!isDone) this.socket.pause();
  }

  private dropIfUnread(): void {
    if (this.socket.bufferedAmount > MAX_UNREAD_BYTES) this.socket.terminate();
  }
}

function costOf(bytes: number): number {
  return MESSAGE_COST + bytes / BYTES_PER_COST;
}
