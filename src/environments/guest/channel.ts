import { Duplex } from "node:stream";
import type { Connection } from "../environment.ts";

export const FRAME = { open: 0, data: 1, end: 2, close: 3, credit: 4 } as const;
export const MAX_PAYLOAD = 64 * 1024;

/** A sender may be this many bytes ahead of its reader. */
const WINDOW = 512 * 1024;
/** What each `credit` frame gives back. */
const CREDIT = WINDOW / 4;
/** Added to each chunk's size, since holding many small ones takes more memory than their bytes. */
const CHUNK_COST = 256;

const EMPTY = Buffer.alloc(0);

/** One stream of a `Multiplexer`, which behaves as a TCP connection does. A slow reader holds up no other channel. */
export class Channel extends Duplex implements Connection {
  private credit = WINDOW;
  private onCredit?: () => void;
  /** Received, and not yet given back as credit. */
  private owed = 0;
  private hasEnded = false;
  private isClosedThere = false;
  private idleTimer?: NodeJS.Timeout;

  constructor(
    private readonly send: (kind: number, payload: Buffer, onSent?: () => void) => void,
    private readonly onGone: () => void,
  ) {
    // The window is the buffer. Chunks below this mark are given back as credit, and could be a byte each.
    super({ readableHighWaterMark: 1024 });
  }

  /** False if the frame breaks a rule. */
  receive(kind: number, payload: Buffer): boolean {
    this.idleTimer?.refresh();
    if (kind === FRAME.data) return this.receiveData(payload);
    if (kind === FRAME.credit) this.credit += CREDIT;
    else if (kind === FRAME.end) this.endReading();
    else if (kind === FRAME.close) this.onClosedThere();
    else return false;
    this.onCredit?.();
    return this.credit <= WINDOW;
  }

  setTimeout(milliseconds: number): this {
    clearTimeout(this.idleTimer);
    const isTimed = milliseconds > 0 && !this.destroyed;
    this.idleTimer = isTimed ? setTimeout(() => this.emit("timeout"), milliseconds).unref() : undefined;
    return this;
  }

  destroySoon(): void {
    if (this.writableFinished) this.destroy();
    else this.end(() => this.destroy());
  }

  override _read(): void {
    for (; this.owed >= CREDIT && !this.isClosedThere; this.owed -= CREDIT) this.send(FRAME.credit, EMPTY);
  }

  override _write(chunk: Buffer, encoding: string, done: () => void): void {
    this.idleTimer?.refresh();
    this.onCredit = undefined;
    const part = chunk.subarray(0, MAX_PAYLOAD);
    if (this.isClosedThere || part.length === 0) done();
    else if (this.credit < part.length + CHUNK_COST) this.onCredit = () => this._write(chunk, encoding, done);
    else {
      this.credit -= part.length + CHUNK_COST;
      this.send(FRAME.data, part, () => this._write(chunk.subarray(part.length), encoding, done));
    }
  }

  override _final(done: () => void): void {
    if (!this.isClosedThere) this.send(FRAME.end, EMPTY);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.idleTimer);
    if (!this.isClosedThere) this.send(FRAME.close, EMPTY);
    this.isClosedThere = true;
    this.onGone();
    this.onCredit?.();
    done(error);
  }

  private receiveData(payload: Buffer): boolean {
    this.owed += payload.length + CHUNK_COST;
    if (this.hasEnded || payload.length === 0 || this.owed > WINDOW) return false;
    // A copy of its own, since a slice would keep all that arrived with it in memory.
    const copy = Buffer.allocUnsafeSlow(payload.length);
    payload.copy(copy);
    this.push(copy);
    return true;
  }

  private endReading(): void {
    if (!this.hasEnded) this.push(null);
    this.hasEnded = true;
  }

  /** What has arrived can still be read. */
  private onClosedThere(): void {
    if (this.isClosedThere) return;
    this.isClosedThere = true;
    this.endReading();
    if (this.readableEnded) this.destroy();
    else this.once("end", () => this.destroy()).read(0);
  }
}
