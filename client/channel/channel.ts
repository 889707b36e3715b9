import { GatewayError } from "../error.ts";
import { fieldsOf } from "../wire.ts";

/* A channel is a WebSocket that carries a shell, a forward, or one connection of a forward. Both of its ends use this file. */

export const CHANNEL_PROTOCOL = "acp-channel";
export const MAX_CHUNK_BYTES = 32 * 1024;
/** How many chunks an end may have sent that the other has not acknowledged. */
export const WINDOW = 16;
/** The first byte of a binary message. All but a piped shell's stderr is `DATA`. */
export const DATA = 0;
export const STDERR = 1;

/** A text message. */
export type Control =
  /** `forward` is the id under which a forward's connections are opened. */
  | { type: "ready"; forward?: string }
  | { type: "ack" | "eof" | "beat" }
  | { type: "resize"; columns: number; rows: number }
  /** The last message, if all went well. A shell's has its status, as a shell would report it. */
  | { type: "done"; status?: number }
  | { type: "error"; code: string; message: string };

export interface Receiver {
  /** Call `done` once the bytes have been passed on, which lets the other end send more. */
  onData(bytes: Uint8Array, done: () => void, stream: number): void;
  onControl(message: Control): void;
}

/**
 * One end's flow control. Pausing the socket would not do: a browser cannot, and a resize or a close would wait
 * behind the bytes that a program does not read.
 */
export class Channel {
  private readonly waiting: { message: Uint8Array<ArrayBuffer>; sent?: () => void }[] = [];
  private room = 0;
  private unacknowledged = 0;

  constructor(
    private readonly transmit: (message: string | Uint8Array<ArrayBuffer>) => void,
    private readonly receiver: Receiver,
  ) {}

  /** Until this call, what is written waits. */
  start(): void {
    this.room = WINDOW;
    this.flush();
  }

  /** It goes ahead of the bytes that wait. */
  send(message: Control): void {
    this.transmit(JSON.stringify(message));
  }

  /** Resolves when the last of it has been sent. If the socket closes first, it never does. */
  write(bytes: Uint8Array, stream = DATA): Promise<void> {
    return new Promise((resolve) => {
      if (bytes.length === 0) resolve();
      for (let at = 0; at < bytes.length; at += MAX_CHUNK_BYTES) {
        const chunk = bytes.subarray(at, at + MAX_CHUNK_BYTES);
        const message = new Uint8Array(1 + chunk.length);
        message[0] = stream;
        message.set(chunk, 1);
        this.waiting.push({ message, sent: at + chunk.length === bytes.length ? resolve : undefined });
      }
      this.flush();
    });
  }

  /** Throws if the other end breaks the protocol. */
  receive(message: string | Uint8Array): void {
    if (typeof message === "string") this.receiveControl(parse(message));
    else if (++this.unacknowledged > WINDOW) throw broken(`Send at most ${WINDOW} chunks ahead of the acks.`);
    else this.receiver.onData(message.subarray(1), this.acknowledge, message[0] ?? DATA);
  }

  private receiveControl(message: Control): void {
    if (message.type !== "ack") this.receiver.onControl(message);
    else if (++this.room > WINDOW) throw broken("Send one ack for each chunk.");
    else this.flush();
  }

  private readonly acknowledge = (): void => {
    this.unacknowledged--;
    this.send({ type: "ack" });
  };

  private flush(): void {
    for (const { message, sent } of this.waiting.splice(0, this.room)) {
      this.room--;
      this.transmit(message);
      sent?.();
    }
  }
}

function parse(text: string): Control {
  try {
    const message: unknown = JSON.parse(text);
    if (typeof fieldsOf(message).type === "string") return message as Control;
  } catch {}
  throw broken("A text message must be a JSON object with a type.");
}

function broken(fix: string): GatewayError {
  return new GatewayError("invalid_request", `The channel's protocol was broken. ${fix}`);
}
