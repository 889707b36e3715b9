import type { RequestId } from "../rpc/message.ts";

const MAX_ITEMS = 16_384;
const FORGOTTEN_AT_ONCE = 256;
/** A socket holds a few megabytes in flight at most, so text further back than this has arrived. */
const TEXT_HORIZON = 16 * 2 ** 20;
const MAX_FORGOTTEN_ANSWERS = 64;

interface Numbered {
  /** Its event id, from the first time that it is sent. A span's entries have this and the next ones. */
  id?: number;
  /** It was waiting when this gateway adopted the connection. */
  inherited?: boolean;
}

/** A stretch of a session's log. It takes the same memory however long it is. */
export interface Span extends Numbered {
  type: "span";
  session: number;
  seq: number;
  count: number;
  /** History that was asked for, which includes the connection's own prompts. */
  replay: boolean;
}

export interface Note extends Numbered {
  type: "note";
  text: string;
  /** The request that it answers. */
  answers?: RequestId;
}

export type Item = Span | Note;

export interface SentSnapshot {
  start: number;
  floor: number;
  lastId: number;
  items: Item[];
}

/** What a stream has been sent lately, so that a client can have it again from any event id. */
export class Sent {
  /** Ids up to this are from before the connection, or before a gap that the client was told of. */
  start: number;
  /** Ids up to this have been forgotten. */
  private floor: number;
  lastId: number;
  private items: Item[];
  private forgottenAnswers: Note[] = [];
  private textLength = 0;

  constructor({ start, floor, lastId, items }: SentSnapshot) {
    this.start = start;
    this.floor = floor;
    this.lastId = lastId;
    this.items = items;
  }

  static after(lastId: number): Sent {
    return new Sent({ start: lastId, floor: lastId, lastId, items: [] });
  }

  /** Numbers an item that is being sent, unless it has been sent before, and gives its id. */
  add(item: Item): number {
    const id = item.id ?? this.lastId + 1;
    this.lastId = Math.max(this.lastId, id + sizeOf(item) - 1);
    const last = this.items.at(-1);
    if (item.type === "span" && last && continues(last, item) && endOf(last) + 1 === id)
      last.count += item.count;
    else this.items.push({ ...item, id });
    if (item.type === "note") this.textLength += item.text.length;
    // Many at a time, since taking from the front of a long list moves all of it.
    if (this.items.length > MAX_ITEMS + FORGOTTEN_AT_ONCE) this.forgetOldest(FORGOTTEN_AT_ONCE);
    while (this.holdsTooMuchText()) this.forgetOldest(1);
    return id;
  }

  canResume(position: number): boolean {
    return Math.max(position, this.start) >= this.floor && position <= this.lastId;
  }

  /** Splits what was sent, and what was about to be sent again, at the position. Gives the later part. */
  rewind(position: number, resending: Item[]): Item[] {
    const all = [...this.items, ...resending];
    const again: Item[] = [];
    this.items = [];
    for (const item of all) {
      const seen = position - (item.id ?? 0) + 1;
      if (seen >= sizeOf(item)) this.items.push(item);
      else if (seen <= 0 || item.type === "note") again.push(item);
      else {
        this.items.push({ ...item, count: seen });
        again.push({ ...item, id: position + 1, seq: item.seq + seen, count: item.count - seen });
      }
    }
    this.textLength = this.items.reduce(
      (sum, item) => sum + (item.type === "note" ? item.text.length : 0),
      0,
    );
    return again;
  }

  /** Starts afresh after a gap. Gives the requests whose answers fell into it. */
  restart(position: number): RequestId[] {
    const missed = [...this.forgottenAnswers, ...this.items].filter((item) => endOf(item) > position);
    if (Number.isSafeInteger(position * 2)) this.lastId = Math.max(this.lastId, position);
    this.start = this.floor = this.lastId;
    this.items = [];
    this.forgottenAnswers = [];
    this.textLength = 0;
    return missed.flatMap((item) => (item.type === "note" ? (item.answers ?? []) : []));
  }

  snapshot(depth: number): SentSnapshot {
    const dropped = this.items[this.items.length - depth - 1];
    const { start, lastId } = this;
    return { start, floor: dropped ? endOf(dropped) : this.floor, lastId, items: this.items.slice(-depth) };
  }

  private holdsTooMuchText(): boolean {
    const [oldest] = this.items;
    const rest = this.textLength - (oldest?.type === "note" ? oldest.text.length : 0);
    return rest > TEXT_HORIZON;
  }

  private forgetOldest(count: number): void {
    for (const item of this.items.splice(0, count)) {
      this.floor = endOf(item);
      if (item.type === "span") continue;
      this.textLength -= item.text.length;
      if (item.answers === undefined) continue;
      if (this.forgottenAnswers.push({ ...item, text: "" }) > MAX_FORGOTTEN_ANSWERS)
        this.forgottenAnswers.shift();
    }
  }
}

export function sizeOf(item: Item): number {
  return item.type === "span" ? item.count : 1;
}

export function continues(earlier: Item, later: Span): earlier is Span {
  if (earlier.type !== "span") return false;
  return (
    earlier.session === later.session &&
    earlier.replay === later.replay &&
    earlier.seq + earlier.count === later.seq
  );
}

function endOf(item: Item): number {
  return (item.id ?? 0) + sizeOf(item) - 1;
}
