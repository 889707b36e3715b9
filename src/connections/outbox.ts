import { setImmediate as nextTurnOfLoop, setTimeout as sleep } from "node:timers/promises";
import { MAX_MESSAGE_BYTES } from "../rpc/limits.ts";
import type { RequestId } from "../rpc/message.ts";
import { render, type View } from "../sessions/entries.ts";
import type { LogTable } from "../store/log.ts";
import { continues, type Item, type Note, type Sent, type SentSnapshot, type Span, sizeOf } from "./sent.ts";

const MAX_WAITING_ITEMS = 32_768;
const MAX_WAITING_TEXT = 4 * MAX_MESSAGE_BYTES;
const READ_RETRY = 500;

/** A stream to a client, on any transport. */
export interface Sink {
  /** False when it is full. It then calls the outbox's `drained` once it has room. */
  write(messages: string[], ids: number[]): boolean;
  end(): void;
}

export interface Gap {
  /** Requests whose answers the client will not get. */
  unanswered: RequestId[];
  /** False when the client may have had everything, or is about to get an error that says to load. */
  isNews: boolean;
  /** It lies before this gateway adopted the connection, so newer requests are whole. */
  isInherited: boolean;
}

export interface OutboxSnapshot {
  sent: SentSnapshot;
  waiting: Item[];
}

interface OutboxOwner {
  view(replay: boolean): View;
  onNoteSent(): void;
  /** The client has left more unread than can be held for it. */
  onOverflow(): void;
}

/**
 * All that goes to one client, in order. Updates wait here as places in the log and not as text, so a
 * slow reader costs no memory and slows nobody.
 */
export class Outbox {
  private sink?: Sink;
  private isFull = false;
  private isPumping = false;
  private isAdopted = false;
  private waitingText = 0;
  /** Each session's last waiting span, while no note stands behind it. */
  private readonly growing = new Map<number, Span>();

  /** With no `sent`, nothing is kept for a client to resume from. */
  constructor(
    private readonly log: LogTable,
    private readonly owner: OutboxOwner,
    private readonly sent?: Sent,
    private waiting: Item[] = [],
  ) {}

  get hasStream(): boolean {
    return this.sink !== undefined;
  }

  get isEmpty(): boolean {
    return this.waiting.length === 0;
  }

  get lastId(): number {
    return this.sent?.lastId ?? 0;
  }

  /** `entries` are the span's own, if they are at hand. */
  addSpan(span: Span, entries?: string[]): void {
    if (span.count <= 0) return;
    const last = this.growing.get(span.session);
    if (entries && this.isEmpty && this.canWrite()) this.sendEntries(span, entries);
    else if (last && continues(last, span)) last.count += span.count;
    else {
      this.growing.set(span.session, span);
      this.enqueue(span);
    }
  }

  addNote(text: string, answers?: RequestId): void {
    const note: Note = { type: "note", text, answers };
    if (this.isEmpty && this.canWrite()) this.sendNote(note);
    else {
      this.growing.clear();
      this.waitingText += text.length;
      this.enqueue(note);
    }
  }

  /** Marks all that waits now as being from before the adoption. */
  markInherited(): void {
    this.isAdopted = true;
    this.growing.clear();
    for (const item of this.waiting) item.inherited = true;
  }

  /** Replaces any stream, and goes on after the event with this id. */
  open(sink: Sink, position: number): Gap | undefined {
    this.sink?.end();
    this.sink = sink;
    this.isFull = false;
    this.growing.clear();
    const { sent } = this;
    const gap = !sent || sent.canResume(position) ? undefined : this.skipGap(sent, position);
    if (sent && !gap) {
      const again = sent.rewind(
        position,
        this.waiting.filter((item) => item.id !== undefined),
      );
      this.waiting = [...again, ...this.waiting.filter((item) => item.id === undefined)];
    }
    this.waitingText = this.waiting.reduce(
      (sum, item) => sum + (item.type === "note" ? item.text.length : 0),
      0,
    );
    this.isAdopted = false;
    void this.pump();
    return gap;
  }

  drained(sink: Sink): void {
    if (sink !== this.sink) return;
    this.isFull = false;
    void this.pump();
  }

  /** True if this was the current stream. */
  detach(sink: Sink): boolean {
    if (sink !== this.sink) return false;
    this.sink = undefined;
    return true;
  }

  end(): void {
    const { sink } = this;
    this.sink = undefined;
    sink?.end();
  }

  /** The agent's own requests die with this gateway, so of the notes only answers keep their text. */
  snapshot(depth: number): OutboxSnapshot | undefined {
    if (!this.sent) return undefined;
    const lasting = (item: Item) =>
      item.type === "note" && item.answers === undefined ? { ...item, text: "" } : item;
    const sent = this.sent.snapshot(depth);
    return { sent: { ...sent, items: sent.items.map(lasting) }, waiting: this.waiting.map(lasting) };
  }

  private skipGap(sent: Sent, position: number): Gap {
    const isInherited = this.isAdopted;
    const lost = this.waiting.filter((item) => !isInherited || item.inherited);
    const isCertain =
      !isInherited || lost.reduce((sum, item) => sum + sizeOf(item), 0) > position - sent.lastId;
    // An error and a question are still true after a gap. A result would say that all had arrived.
    const dropped = new Set(lost.filter((item) => item.type === "span" || isResult(item)));
    this.waiting = this.waiting
      .filter((item) => !dropped.has(item))
      .map((item) => ({ ...item, id: undefined }));
    const results = [...dropped].flatMap((item) => (item.type === "note" ? (item.answers ?? []) : []));
    const isNews =
      isCertain && !this.waiting.some((item) => item.type === "note" && item.answers !== undefined);
    return { unanswered: [...sent.restart(position), ...results], isNews, isInherited };
  }

  private enqueue(item: Item): void {
    this.waiting.push(item);
    if (this.waiting.length > MAX_WAITING_ITEMS || this.waitingText > MAX_WAITING_TEXT)
      this.owner.onOverflow();
    else void this.pump();
  }

  private async pump(): Promise<void> {
    if (this.isPumping) return;
    this.isPumping = true;
    for (let [item] = this.waiting; item && this.canWrite(); [item] = this.waiting) {
      if (item.type === "span") await this.sendPage(item);
      else {
        this.waiting.shift();
        this.waitingText -= item.text.length;
        this.sendNote(item);
      }
    }
    this.isPumping = false;
  }

  private async sendPage(span: Span): Promise<void> {
    const entries = await this.log
      .read(span.session, span.seq, span.seq + span.count - 1)
      .catch(() => sleep(READ_RETRY));
    if (!entries || this.waiting[0] !== span || !this.sink) return;
    const page = { ...span, count: entries.length };
    span.seq += page.count;
    span.count -= page.count;
    if (span.id !== undefined) span.id += page.count;
    // No entries: the session has been deleted.
    if (span.count === 0 || page.count === 0) {
      this.waiting.shift();
      if (this.growing.get(span.session) === span) this.growing.delete(span.session);
    }
    if (page.count > 0) this.sendEntries(page, entries);
    // A long replay to a fast reader must let others in.
    if (this.waiting[0] === span) await nextTurnOfLoop();
  }

  private sendEntries(span: Span, entries: string[]): void {
    const firstId = this.sent?.add(span) ?? 0;
    const view = this.owner.view(span.replay);
    const messages: string[] = [];
    const ids: number[] = [];
    for (const [index, entry] of entries.entries()) {
      const message = render(entry, span.seq + index, view);
      if (message === undefined) continue;
      messages.push(message);
      ids.push(firstId + index);
    }
    if (messages.length > 0) this.write(messages, ids);
  }

  private sendNote(note: Note): void {
    const id = this.sent?.add(note) ?? 0;
    if (note.text !== "") this.write([note.text], [id]);
    this.owner.onNoteSent();
  }

  private write(messages: string[], ids: number[]): void {
    if (this.sink?.write(messages, ids) === false) this.isFull = true;
  }

  private canWrite(): boolean {
    return this.sink !== undefined && !this.isFull;
  }
}

function isResult({ text, answers }: Note): boolean {
  return answers !== undefined && "result" in JSON.parse(text);
}
