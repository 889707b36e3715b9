import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../../src/connections/connection.ts";
import { Refusal } from "../../src/rpc/errors.ts";

/*
 * A client that sends no connection id is known only by its user and address, so each such pair has
 * room for one. Its stream is paired with the `initialize` that arrives next to it. A client that is
 * issued an id starts the same way, but never opens a stream without that id.
 */

/** A stream and an `initialize` this close belong together. Two of either this close cannot be told apart. */
const TOGETHER = 40;
/** How long a stream holds out for an `initialize` of its own before it takes one that came earlier. */
const HOLD_OUT = 300;
export const MOMENT = 2000;
const CONTEST = 1000;

interface Candidate {
  connection: Connection;
  at: number;
}

export class Room {
  private occupant?: Connection;
  private candidates: Candidate[] = [];
  private pairing?: Promise<Connection | undefined>;
  private rivalStreams = 0;
  private contestedUntil = 0;
  /** Another client has been refused, so a DELETE may be that one's. */
  private hasRival = false;

  get isEmpty(): boolean {
    this.prune();
    return (
      !this.occupant && this.candidates.length === 0 && !this.pairing && Date.now() > this.contestedUntil
    );
  }

  /** `open` makes a connection under the name that it is issued, with event ids that follow `afterId`. */
  async initialize(open: (name: string, afterId?: number) => Connection): Promise<Connection> {
    if (await this.isTaken()) throw this.refuse();
    const connection = open(randomUUID(), this.occupant?.outbox.lastId);
    this.candidates.push({ connection, at: Date.now() });
    // Holding the answer back keeps a client that starts after it from looking like a rival.
    if (!this.pairing) return connection;
    await this.pairing.catch(() => undefined);
    if (Date.now() >= this.contestedUntil) return connection;
    connection.close();
    throw inUse();
  }

  /** The connection for a stream that has no id. `isResume`: it carries a Last-Event-ID. */
  async stream(isResume: boolean): Promise<Connection | undefined> {
    this.prune();
    if (isResume) return this.occupant;
    if ((await this.isTaken()) || Date.now() < this.contestedUntil) throw this.refuse();
    if (this.pairing) {
      this.rivalStreams++;
      throw this.refuse();
    }
    this.rivalStreams = 0;
    this.pairing = this.pair().finally(() => {
      this.pairing = undefined;
    });
    return this.pairing;
  }

  /** The connection for any other message that has no id. */
  async current(): Promise<Connection | undefined> {
    if (!this.occupant || this.candidates.length > 0) await this.pairing?.catch(() => undefined);
    this.prune();
    if (Date.now() < this.contestedUntil) throw inUse();
    if (this.occupant?.outbox.hasStream || this.candidates.length === 0) return this.occupant;
    // Its stream may be a moment behind. With no stream at all, it is not this kind of client.
    await sleep(HOLD_OUT);
    await this.pairing;
    return this.occupant;
  }

  /** A client has used this connection's id, so it needs no room. */
  release(connection: Connection): void {
    this.candidates = this.candidates.filter((candidate) => candidate.connection !== connection);
  }

  /** The stock client drops its stream as it leaves, which tells the occupant's DELETE from a rival's. */
  async leave(): Promise<void> {
    const { occupant } = this;
    if (this.hasRival && occupant?.outbox.hasStream) await sleep(HOLD_OUT);
    if (!this.hasRival || !occupant?.outbox.hasStream) occupant?.close();
  }

  private async pair(): Promise<Connection | undefined> {
    const start = Date.now();
    for (;;) {
      await sleep(TOGETHER);
      this.prune();
      const waited = Date.now() - start;
      const near = this.candidates.filter(({ at }) => at >= start - TOGETHER);
      if (near.length > 1 || (near.length > 0 && this.rivalStreams > 0)) {
        this.contestedUntil = Date.now() + CONTEST;
        this.candidates = [];
        throw inUse();
      }
      const earlier = waited >= HOLD_OUT ? this.candidates.at(-1) : undefined;
      // An occupant that has had events would come back with a Last-Event-ID, so this is likely a new client.
      const patience = this.occupant?.outbox.lastId ? MOMENT : HOLD_OUT;
      const connection = (near[0] ?? earlier)?.connection ?? (waited >= patience ? this.occupant : undefined);
      if (connection) return this.moveIn(connection);
      if (waited >= MOMENT) return undefined;
    }
  }

  private moveIn(connection: Connection): Connection {
    this.release(connection);
    if (connection === this.occupant) return connection;
    this.occupant?.close();
    this.occupant = connection;
    this.hasRival = false;
    return connection;
  }

  /** The last client's socket may have closed just now, without that having been noticed yet. */
  private async isTaken(): Promise<boolean> {
    if (this.occupant?.outbox.hasStream) await sleep(TOGETHER);
    return this.occupant?.outbox.hasStream === true;
  }

  private refuse(): Refusal {
    this.hasRival = true;
    return inUse();
  }

  private prune(): void {
    if (this.occupant?.isClosed) this.occupant = undefined;
    const isFresh = ({ connection, at }: Candidate) => !connection.isClosed && Date.now() - at < MOMENT;
    this.candidates = this.candidates.filter(isFresh);
  }
}

/** The rooms that are in use, by user and address. */
export class Rooms {
  private readonly rooms = new Map<string, Room>();

  peek(user: string, address: string): Room | undefined {
    return this.rooms.get(`${address} ${user}`);
  }

  get(user: string, address: string): Room {
    const known = this.peek(user, address);
    if (known) return known;
    for (const [key, room] of this.rooms) if (room.isEmpty) this.rooms.delete(key);
    const room = new Room();
    this.rooms.set(`${address} ${user}`, room);
    return room;
  }
}

function inUse(): Refusal {
  return new Refusal(
    "connection_in_use",
    "Another client without a connection id is connected from this address. Give each client its own: " +
      'new AcpHttpClient({ …, headers: { "x-acp-connection-id": crypto.randomUUID() } })',
  );
}
