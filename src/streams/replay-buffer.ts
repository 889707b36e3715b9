import { bytesOf, continues, type Item, type Note } from "../connections/outbox.ts";
import type { RequestId } from "../rpc/message.ts";
import type { Reservation } from "../users/byte-quota.ts";

const MAX_ITEMS = 16_384;
const FORGOTTEN_AT_ONCE = 256;
/** A socket holds a few megabytes in flight at most, so what is further back than this has arrived. */
const HORIZON = 16 * 2 ** 20;
const MAX_FORGOTTEN_ANSWERS = 64;

export interface ReplaySnapshot {
  /** Ids up to this are from before the connection, or before a gap that the client was told of. */
  start: number;
  /** Ids up to this have been forgotten. */
  floor: number;
  lastId: number;
  items: Item[];
}

export function emptyAfter(lastId: number): ReplaySnapshot {
  return { start: lastId, floor: lastId, lastId, items: [] };
}

/** What a stream has been sent lately, so that a client can have it again from any event id. */
export class ReplayBuffer {
  private forgottenAnswers: Note[] = [];
  private bytes = 0;

  /** When `memory` cannot grow, the buffer remembers less. */
  constructor(
    private held: ReplaySnapshot,
    private readonly memory: Reservation,
  ) {
    this.keep(held.items);
  }

  get lastId(): number {
    return this.held.lastId;
  }

  /** Numbers an item that is being sent, unless it has been sent before, and gives its id. */
  add(item: Item): number {
    const { held } = this;
    const id = item.id ?? held.lastId + 1;
    held.lastId = Math.max(held.lastId, id + countOf(item) - 1);
    const last = held.items.at(-1);
    if (item.type === "span" && last && continues(last, item) && endOf(last) + 1 === id)
      last.count += item.count;
    else {
      held.items.push({ ...item, id });
      this.bytes += bytesOf(item);
    }
    // Many at a time, since taking from the front of a long list moves all of it.
    if (held.items.length > MAX_ITEMS + FORGOTTEN_AT_ONCE) this.forgetOldest(FORGOTTEN_AT_ONCE);
    while (this.holdsTooMuch()) this.forgetOldest(1);
    return id;
  }

  canResume(position: number): boolean {
    const { start, floor, lastId } = this.held;
    return Math.max(position, start) >= floor && position <= lastId;
  }

  /** Splits what was sent, and what was about to be sent again, at the position. Gives the later part. */
  rewind(position: number, resending: Item[]): Item[] {
    const received: Item[] = [];
    const again: Item[] = [];
    for (const item of [...this.held.items, ...resending]) {
      const seen = position - (item.id ?? 0) + 1;
      if (seen >= countOf(item)) received.push(item);
      else if (seen <= 0 || item.type === "note") again.push(item);
      else {
        received.push({ ...item, count: seen });
        again.push({ ...item, id: position + 1, seq: item.seq + seen, count: item.count - seen });
      }
    }
    this.keep(received);
    return again;
  }

  /** Starts afresh after a gap. Gives the requests whose answers fell into it. */
  restart(position: number): RequestId[] {
    const missed = [...this.forgottenAnswers, ...this.held.items].filter((item) => endOf(item) > position);
    // New ids follow the client's, unless that is so large that they would soon lose precision.
    const canFollow = position < Number.MAX_SAFE_INTEGER / 2;
    this.held = emptyAfter(canFollow ? Math.max(this.lastId, position) : this.lastId);
    this.forgottenAnswers = [];
    this.keep([]);
    return answersIn(missed);
  }

  /** With only the last `depth` items. */
  snapshot(depth: number): ReplaySnapshot {
    const { items, floor } = this.held;
    const dropped = items[items.length - depth - 1];
    return { ...this.held, floor: dropped ? endOf(dropped) : floor, items: items.slice(-depth) };
  }

  release(): void {
    this.memory.release();
  }

  private keep(items: Item[]): void {
    this.held.items = items;
    this.bytes = items.reduce((sum, item) => sum + bytesOf(item), 0);
  }

  private holdsTooMuch(): boolean {
    const [oldest] = this.held.items;
    return (
      oldest !== undefined && (this.bytes - bytesOf(oldest) > HORIZON || !this.memory.resize(this.bytes))
    );
  }

  private forgetOldest(count: number): void {
    for (const item of this.held.items.splice(0, count)) {
      this.held.floor = endOf(item);
      this.bytes -= bytesOf(item);
      if (item.type === "span" || item.answers === undefined) continue;
      if (this.forgottenAnswers.push({ ...item, text: "" }) > MAX_FORGOTTEN_ANSWERS)
        this.forgottenAnswers.shift();
    }
  }
}

/** How many event ids an item takes. */
export function countOf(item: Item): number {
  return item.type === "span" ? item.count : 1;
}

/** The requests that these items answer. */
export function answersIn(items: Item[]): RequestId[] {
  return items.flatMap((item) => (item.type === "note" ? (item.answers ?? []) : []));
}

function endOf(item: Item): number {
  return (item.id ?? 0) + countOf(item) - 1;
}
