import { setImmediate as nextTurnOfLoop } from "node:timers/promises";
import { sleep } from "../async/waiting.ts";
import { isRefusal, logIfFault } from "../rpc/errors.ts";
import { lengthOf } from "../rpc/limits.ts";
import type { RequestId } from "../rpc/message.ts";
import { forViewer, type ReaderView, render } from "../sessions/log/entries.ts";
import type { LogTable } from "../store/tables/log.ts";
import type { Reservation } from "../users/byte-quota.ts";
import type { Share } from "../users/shares.ts";

const MAX_WAITING_ITEMS = 32_768;
/** A sink is full past this. It is more than Node's own mark, so that a reader that keeps up is served from memory. */
export const SINK_BYTES = 512 * 1024;
/** A closed connection's socket may hold its last write for this long. */
const LINGER = 5000;
const READ_RETRY = 500;

/** A stream to a client, on any transport. */
export interface Sink {
  /** False when it is full. It then calls the outbox's `drained` once it has room. */
  write(messages: string[], ids: number[]): boolean;
  end(): void;
}

/** A stretch of a session's log. It takes the same memory however long it is. */
export interface LogRange {
  /** Stored connections have this word, so it is part of the stored format. */
  type: "span";
  session: number;
  seq: number;
  count: number;
  /** History that was asked for, which includes the connection's own prompts. */
  replay: boolean;
  /** The session is another user's. */
  isViewed?: true;
  /** The event id of its first entry, if that has been sent before. */
  id: number | undefined;
}

/** A message that is not in any log. */
export interface Note {
  type: "note";
  text: string;
  /** The request that it answers. */
  answers?: RequestId;
  id: number | undefined;
}

export type Item = LogRange | Note;

interface OutboxOwner {
  view(replay: boolean): ReaderView;
  /** Gives the item's event id. */
  onSend(item: Item): number;
  /** The client has left more unread than can be held for it, or its sink has failed. */
  onUndeliverable(reason: string): void;
  /** Called once for each run of failed reads. */
  onReadFailed(): void;
}

/**
 * All that goes to one client, in order. Updates wait here as places in the log and not as text, so a
 * slow reader costs no memory and slows nobody.
 */
export class Outbox {
  private sink?: Sink;
  private sinkLeftAt = Date.now();
  /** The bytes that the sink holds while it is full. */
  private inSink = 0;
  private queue: Item[] = [];
  private queueBytes = 0;
  /** Each session's last waiting range, which new entries extend until a note is queued after it. */
  private readonly lastRanges = new Map<number, LogRange>();
  private readonly unread: Reservation;
  private isPumping = false;
  private isReadFailing = false;

  constructor(
    private readonly log: Pick<LogTable, "read">,
    private readonly share: Share,
    private readonly owner: OutboxOwner,
  ) {
    this.unread = share.outgoing.reserve();
  }

  get hasStream(): boolean {
    return this.sink !== undefined;
  }

  /** Undefined while it has a stream. */
  get awaySince(): number | undefined {
    return this.sink ? undefined : this.sinkLeftAt;
  }

  get isEmpty(): boolean {
    return this.queue.length === 0;
  }

  get waiting(): readonly Item[] {
    return this.queue;
  }

  /** `entries` are the range's own, if they are at hand. */
  addRange(range: LogRange, entries?: string[]): void {
    if (range.count <= 0) return;
    const last = this.lastRanges.get(range.session);
    if (entries && this.isEmpty && this.canWrite()) this.send(range, entries);
    else if (last && continues(last, range)) last.count += range.count;
    else {
      this.lastRanges.set(range.session, range);
      this.enqueue(range);
    }
  }

  addNote(text: string, answers?: RequestId): void {
    const note: Note = { type: "note", text, answers, id: undefined };
    if (this.isEmpty && this.canWrite()) this.send(note);
    else {
      this.lastRanges.clear();
      this.enqueue(note);
    }
  }

  /** Replaces all that waits. For use while there is no stream. */
  requeue(items: Item[]): void {
    this.lastRanges.clear();
    this.queue = items;
    this.queueBytes = items.reduce((sum, item) => sum + bytesOf(item), 0);
  }

  /** Replaces any stream. */
  open(sink: Sink): void {
    if (sink !== this.sink) this.end();
    this.sink = sink;
    this.drained(sink);
  }

  drained(sink: Sink): void {
    if (sink !== this.sink) return;
    this.inSink = 0;
    void this.pump();
  }

  /** For a stream that its client has left. True if it was the current one. */
  detach(sink: Sink): boolean {
    if (sink !== this.sink) return false;
    this.sink = undefined;
    this.sinkLeftAt = Date.now();
    this.inSink = 0;
    this.reserveMemory();
    return true;
  }

  /** Ends the current stream. */
  end(): void {
    const { sink } = this;
    this.sink = undefined;
    sink?.end();
  }

  close(): void {
    this.end();
    if (this.inSink === 0) this.unread.release();
    else setTimeout(() => this.unread.release(), LINGER).unref();
  }

  private enqueue(item: Item): void {
    this.queue.push(item);
    this.queueBytes += bytesOf(item);
    if (this.queue.length > MAX_WAITING_ITEMS || !this.reserveMemory())
      this.owner.onUndeliverable("does not read");
    else void this.pump();
  }

  private dequeue(item: Item): void {
    this.queue.shift();
    this.queueBytes -= bytesOf(item);
    if (item.type === "span" && this.lastRanges.get(item.session) === item)
      this.lastRanges.delete(item.session);
  }

  private async pump(): Promise<void> {
    if (this.isPumping) return;
    this.isPumping = true;
    for (let [item] = this.queue; item && this.canWrite(); [item] = this.queue) {
      if (item.type === "span") await this.sendPage(item);
      else {
        this.dequeue(item);
        this.send(item);
      }
    }
    this.isPumping = false;
    this.reserveMemory();
  }

  private async sendPage(range: LogRange): Promise<void> {
    const entries = await this.read(range);
    if (!entries || this.queue[0] !== range || !this.sink) return;
    const page = { ...range, count: entries.length };
    range.seq += page.count;
    range.count -= page.count;
    if (range.id !== undefined) range.id += page.count;
    // No entries: the session has been deleted.
    if (range.count === 0 || page.count === 0) this.dequeue(range);
    if (page.count > 0) this.send(page, entries);
    // A long replay to a fast reader must let others in.
    if (this.queue[0] === range) await nextTurnOfLoop();
  }

  private async read({ session, seq, count }: LogRange): Promise<string[] | undefined> {
    try {
      const entries = await this.share.pacer.read(
        async () => (this.sink ? this.log.read(session, seq, seq + count - 1) : undefined),
        (page = []) => lengthOf(page),
      );
      this.isReadFailing = false;
      return entries;
    } catch (error) {
      if (!isRefusal(error, "storage_failed")) return this.fail(error);
      if (!this.isReadFailing) this.owner.onReadFailed();
      this.isReadFailing = true;
      await sleep(READ_RETRY);
      return undefined;
    }
  }

  private send(item: Item, entries: string[] = []): void {
    try {
      const firstId = this.owner.onSend(item);
      if (item.type === "note") {
        // A stored note that has lost its text still takes its event id.
        if (item.text !== "") this.write([item.text], [firstId]);
        return;
      }
      const view = this.owner.view(item.replay);
      const messages: string[] = [];
      const ids: number[] = [];
      for (const [index, entry] of entries.entries()) {
        const message = render(item.isViewed ? forViewer(entry) : entry, item.seq + index, view);
        if (message === undefined) continue;
        messages.push(message);
        ids.push(firstId + index);
      }
      if (messages.length > 0) this.write(messages, ids);
    } catch (error) {
      this.fail(error);
    }
  }

  private write(messages: string[], ids: number[]): void {
    const length = lengthOf(messages);
    const hasRoom = length <= SINK_BYTES || this.reserveMemory(length);
    if (hasRoom && this.sink?.write(messages, ids) === false) this.inSink = SINK_BYTES + length;
    if (!hasRoom || !this.reserveMemory()) this.drop("does not read");
  }

  /** False if the user has no room for what waits here, and `more`. */
  private reserveMemory(more = 0): boolean {
    return this.unread.resize(this.queueBytes + this.inSink + more);
  }

  /** Thrown on, it would end the process, or keep the update from the session's other readers. */
  private fail(error: unknown): undefined {
    logIfFault(error);
    this.drop("cannot be written to");
  }

  /** The stream ends first, so that nothing is sent past what was lost. */
  private drop(reason: string): void {
    this.end();
    this.owner.onUndeliverable(reason);
  }

  private canWrite(): boolean {
    return this.sink !== undefined && this.inSink === 0;
  }
}

export function continues(earlier: Item, later: LogRange): earlier is LogRange {
  if (earlier.type !== "span") return false;
  return (
    earlier.session === later.session &&
    earlier.replay === later.replay &&
    earlier.seq + earlier.count === later.seq
  );
}

/** About what an item takes in memory. */
export function bytesOf(item: Item): number {
  return 100 + (item.type === "note" ? item.text.length : 0);
}
