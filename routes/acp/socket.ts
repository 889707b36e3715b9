import type { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { glimpse, isTooDeep, MAX_MESSAGE_BYTES, tooDeep } from "../../src/rpc/limits.ts";
import { errorText } from "../../src/rpc/message.ts";

const PING_INTERVAL = 15_000;
const FULL_AT = 2 ** 20;
/** The SDK has one limit for what waits in either direction, so it must leave room for the largest message. */
export const SOCKET_BUFFER_LIMIT = 2 * MAX_MESSAGE_BYTES;

type Listener = (...values: unknown[]) => void;

/** A WebSocket as the SDK is shown it: with our limits, our pings, and one system call for a run of messages. */
export class GuardedSocket {
  private readonly listeners = new Map<string, Listener>();
  private isCorked = false;

  constructor(
    private readonly socket: WebSocket,
    private readonly raw: Duplex,
    /** The longest that it may be silent. */
    patience: number,
  ) {
    let lastRead = -1;
    const pinger = setInterval(
      () => {
        // Any byte counts, since a pong waits behind a large upload.
        const { bytesRead } = raw as Duplex & { bytesRead: number };
        if (bytesRead === lastRead) socket.terminate();
        else socket.ping();
        lastRead = bytesRead;
      },
      Math.min(PING_INTERVAL, patience),
    );
    socket.on("message", (data) => this.receive(data.toString()));
    socket.on("error", () => this.listeners.get("error")?.());
    socket.on("close", () => {
      clearInterval(pinger);
      this.listeners.get("close")?.();
    });
  }

  /** Full long before the SDK's limit, so that a slow reader waits in the log and not in memory. */
  get bufferedAmount(): number {
    const { bufferedAmount } = this.socket;
    return bufferedAmount < FULL_AT ? bufferedAmount : SOCKET_BUFFER_LIMIT + bufferedAmount;
  }

  send(text: string): void {
    if (!this.isCorked) {
      this.isCorked = true;
      this.raw.cork();
      process.nextTick(() => {
        this.isCorked = false;
        this.raw.uncork();
      });
    }
    this.socket.send(text);
  }

  close(code?: number, reason?: string): void {
    this.socket.close(code, reason);
  }

  on(event: string, listener: Listener): void {
    this.listeners.set(event, listener);
  }

  off(event: string): void {
    this.listeners.delete(event);
  }

  private receive(text: string): void {
    const deliver = this.listeners.get("message");
    if (!isTooDeep(text)) {
      deliver?.(text, false);
      return;
    }
    const { id, method } = glimpse(text);
    const refusal = tooDeep("The client");
    if (id === undefined) this.close(1009, "JSON nested too deep");
    // A reply that cannot be passed on still ends the request that it answers.
    else if (method === undefined) deliver?.(errorText(id, refusal), false);
    else this.send(errorText(id, refusal));
  }
}
