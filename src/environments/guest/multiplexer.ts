import type { Duplex } from "node:stream";
import { ignore } from "../../async/waiting.ts";
import { Channel, FRAME, MAX_PAYLOAD } from "./channel.ts";

/** A channel's id in four bytes, a kind of frame in one, and the payload's length in four. */
const HEADER = 9;
const MAX_CHANNELS = 4096;
/** More than that many channels could have waiting, so the other end has stopped reading. */
const MAX_UNSENT_FRAMES = 4 * MAX_CHANNELS;
/** Then other work gets the event loop, so a flood of frames slows only its sender. */
const FRAMES_AT_ONCE = 64;

/**
 * Carries many channels over one connection, and drops it if the other end breaks a rule. `node:http2` would not do.
 * Its native code corrupted the heap when a session was closed in use, two ends that both write can wait for each
 * other for ever, and its server takes many closed streams for an attack.
 */
export class Multiplexer {
  readonly closed: Promise<void>;
  private readonly channels = new Map<number, Channel>();
  private unread: Buffer = Buffer.alloc(0);
  private unsentFrames = 0;
  private isYielding = false;

  constructor(
    private readonly connection: Duplex,
    /** One end opens odd ids, and the other even ones. */
    private nextId: number,
    private readonly onChannel: (name: string, channel: Channel) => void,
  ) {
    connection.on("error", ignore).on("end", () => this.close());
    connection.on("data", (chunk: Buffer) => {
      this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk]);
      if (!this.isYielding) this.readFrames();
    });
    this.closed = new Promise<void>((resolve) =>
      connection.closed ? resolve() : connection.once("close", resolve),
    );
    void this.closed.then(() => {
      while (this.readFrame());
      for (const channel of this.channels.values()) channel.receive(FRAME.close, Buffer.alloc(0));
    });
    connection.resume();
  }

  get isClosed(): boolean {
    return this.connection.destroyed;
  }

  /** The other end is told the name. */
  open(name: string): Channel {
    const id = this.nextId;
    this.nextId += 2;
    const channel = this.add(id);
    if (this.isClosed) channel.receive(FRAME.close, Buffer.alloc(0));
    else this.send(id, FRAME.open, Buffer.from(name));
    return channel;
  }

  close(): void {
    this.connection.destroy();
  }

  private add(id: number): Channel {
    const channel = new Channel(
      (kind, payload, onSent) => this.send(id, kind, payload, onSent),
      () => this.channels.delete(id),
    );
    this.channels.set(id, channel);
    return channel;
  }

  private send(id: number, kind: number, payload: Buffer, onSent?: () => void): void {
    const frame = Buffer.allocUnsafe(HEADER + payload.length);
    frame.writeUInt32BE(id, 0);
    frame.writeUInt8(kind, 4);
    frame.writeUInt32BE(payload.length, 5);
    payload.copy(frame, HEADER);
    if (++this.unsentFrames > MAX_UNSENT_FRAMES) this.close();
    this.connection.write(frame, () => {
      this.unsentFrames--;
      onSent?.();
    });
  }

  private readFrames(): void {
    for (let count = 0; count < FRAMES_AT_ONCE; count++) if (!this.readFrame()) return;
    this.isYielding = true;
    this.connection.pause();
    setImmediate(() => {
      this.isYielding = false;
      this.readFrames();
      if (!this.isYielding) this.connection.resume();
    });
  }

  /** False if no whole frame is left. */
  private readFrame(): boolean {
    const { unread } = this;
    if (unread.length < HEADER) return false;
    const length = unread.readUInt32BE(5);
    if (length <= MAX_PAYLOAD && unread.length < HEADER + length) return false;
    this.unread = unread.subarray(HEADER + length);
    const payload = unread.subarray(HEADER, HEADER + length);
    if (length <= MAX_PAYLOAD && this.deliver(unread.readUInt32BE(0), unread.readUInt8(4), payload))
      return true;
    this.unread = Buffer.alloc(0);
    this.close();
    return false;
  }

  /** False if the frame breaks a rule. One for a channel that this end has closed is only late. */
  private deliver(id: number, kind: number, payload: Buffer): boolean {
    if (kind !== FRAME.open) return this.channels.get(id)?.receive(kind, payload) ?? true;
    if (id % 2 === this.nextId % 2 || this.channels.has(id) || this.channels.size >= MAX_CHANNELS)
      return false;
    this.onChannel(payload.toString(), this.add(id));
    return true;
  }
}
