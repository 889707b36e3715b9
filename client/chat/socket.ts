import { fromRpc, GatewayError } from "../error.ts";
import { GATEWAY } from "../methods.ts";
import { PendingRequests } from "../pending-requests.ts";
import { Deferred } from "../waiting.ts";
import { MAX_MESSAGE_BYTES, type Message, type Params } from "../wire.ts";

export const LOST = "connection_lost";

type Native = WebSocket & { terminate?(): void };

/** JSON-RPC on one WebSocket. When that closes or goes silent, every open request fails with `LOST`. */
export class Socket {
  readonly opened = new Deferred();
  /** It only ever rejects. */
  readonly lost = new Deferred<never>();
  isOpen = false;
  private readonly requests = new PendingRequests();
  private readonly pulse: ReturnType<typeof setInterval>;
  private lastId = 0;
  private quietBeats = 0;
  private unsent = 0;
  private isEnded = false;

  constructor(
    private readonly native: Native,
    silenceTimeout: number,
    private readonly onCall: (message: Message, socket: Socket) => void,
  ) {
    native.addEventListener("open", () => {
      this.isOpen = !this.isEnded;
      this.opened.resolve();
    });
    native.addEventListener("message", ({ data }) => this.receive(data));
    native.addEventListener("error", () => this.drop());
    native.addEventListener("close", () => this.drop());
    this.pulse = setInterval(() => this.beat(), silenceTimeout / 3);
  }

  request(method: string, params: Params, onResult?: (result: unknown) => void): Promise<unknown> {
    if (this.isEnded) return this.lost.promise;
    const text = JSON.stringify({ jsonrpc: "2.0", id: ++this.lastId, method, params });
    // The gateway would close the socket, and the next socket would send it again.
    if (isTooLarge(text)) {
      const message = `A message may have up to ${MAX_MESSAGE_BYTES / 2 ** 20} MB. Send less at a time.`;
      return Promise.reject(new GatewayError("message_too_large", message));
    }
    if (this.isOpen) this.native.send(text);
    return this.requests.add(this.lastId, onResult);
  }

  send(message: Message): void {
    if (this.isOpen) this.native.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  }

  /** Lets what has been sent go out first. */
  close(error = new GatewayError(LOST, "The connection to the gateway was lost.")): void {
    if (this.isEnded) return;
    this.isEnded = true;
    this.isOpen = false;
    clearInterval(this.pulse);
    this.opened.reject(error);
    this.lost.reject(error);
    this.requests.rejectAll(error);
    this.native.close();
  }

  drop(): void {
    this.close();
    this.native.terminate?.();
  }

  private receive(data: string): void {
    if (this.isEnded) return;
    this.quietBeats = 0;
    const message: Message = JSON.parse(data);
    if (message.method !== undefined) this.onCall(message, this);
    else if (message.error) this.requests.reject(message.id, fromRpc(message.error));
    else this.requests.resolve(message.id, message.result);
  }

  /** A page cannot see the protocol's own pings. Beats are counted, as a background tab's timers run late. */
  private beat(): void {
    const isUploading = this.native.bufferedAmount < this.unsent;
    this.unsent = this.native.bufferedAmount;
    this.quietBeats = isUploading ? 0 : this.quietBeats + 1;
    if (this.quietBeats === 2) this.request(GATEWAY.ping, {}).catch(() => {});
    else if (this.quietBeats > 2) this.drop();
  }
}

/** A character takes three bytes at most, so few messages need to be encoded. */
function isTooLarge(text: string): boolean {
  return text.length * 3 > MAX_MESSAGE_BYTES && new TextEncoder().encode(text).length > MAX_MESSAGE_BYTES;
}
