import { randomUUID } from "node:crypto";
import { ignore, sleep } from "../../src/async/waiting.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import type { ResumableStream } from "../../src/streams/resumable-stream.ts";

/*
 * A client that sends no connection id is known only by its user and address, so only one such client can be
 * connected from there. Its GET is paired with the `initialize` that arrives next to it. A client that is
 * issued an id starts the same way, but never sends a GET without that id.
 */

/** A GET and an `initialize` this close belong together. Two of either this close cannot be told apart. */
const SAME_CLIENT_WINDOW = 40;
/** How long a GET waits for an `initialize` of its own before it takes one that came earlier. */
const OWN_INITIALIZE_WAIT = 300;
/** The longest time between a client's `initialize` and its first GET, in either order. */
export const PAIRING_TIMEOUT = 2000;
/** How long all are refused after two clients could not be told apart. */
const CONFLICT_PAUSE = 1000;

/** The client with no connection id of one user at one address. */
export class Pairing {
  private paired?: ResumableStream;
  /** Initialized with no id, and not yet claimed by a GET. */
  private candidates: { stream: ResumableStream; at: number }[] = [];
  private inProgress?: Promise<ResumableStream | undefined>;
  private rivalGets = 0;
  private conflictUntil = 0;
  /** Another client has been refused, so a DELETE may be that one's. */
  private hasRival = false;
  private refusedAt = Number.NEGATIVE_INFINITY;

  get isEmpty(): boolean {
    this.prune();
    return (
      !this.paired && this.candidates.length === 0 && !this.inProgress && Date.now() > this.conflictUntil
    );
  }

  /** `open` makes a connection under the name that it is issued, with event ids that follow `afterId`. */
  async initialize(open: (name: string, afterId?: number) => ResumableStream): Promise<ResumableStream> {
    if (await this.isTaken()) throw this.refuse();
    const stream = open(randomUUID(), this.paired?.lastId);
    this.candidates.push({ stream, at: Date.now() });
    if (!this.inProgress) return stream;
    // Holding the answer back keeps a client that starts after it from looking like a rival.
    await this.inProgress.catch(ignore);
    if (Date.now() >= this.conflictUntil) return stream;
    stream.connection.close();
    throw inUse();
  }

  /** The stream for a GET that has no id. `isResume`: it carries a Last-Event-ID. */
  async forGet(isResume: boolean): Promise<ResumableStream | undefined> {
    this.prune();
    if (isResume) return this.paired;
    if ((await this.isTaken()) || Date.now() < this.conflictUntil) throw this.refuse();
    if (this.inProgress) {
      this.rivalGets++;
      throw this.refuse();
    }
    this.rivalGets = 0;
    this.inProgress = this.pair().finally(() => {
      this.inProgress = undefined;
    });
    return this.inProgress;
  }

  /** The stream for any other message that has no id. */
  async current(): Promise<ResumableStream | undefined> {
    if (!this.paired || this.candidates.length > 0) await this.inProgress?.catch(ignore);
    this.prune();
    if (Date.now() < this.conflictUntil) throw inUse();
    if (this.paired?.isOpen || this.candidates.length === 0) return this.paired;
    // Its GET may be a moment behind. With no GET at all, it is not this kind of client.
    await sleep(OWN_INITIALIZE_WAIT);
    await this.inProgress;
    // acp-http-client does not repeat a GET that was refused, nor say so.
    if (!this.paired && Date.now() - this.refusedAt < PAIRING_TIMEOUT) throw inUse();
    return this.paired;
  }

  /** A client has used this connection's id, so it needs no pairing. */
  release(stream: ResumableStream): void {
    this.candidates = this.candidates.filter((candidate) => candidate.stream !== stream);
  }

  /** acp-http-client drops its GET as it leaves, which tells the paired client's DELETE from a rival's. */
  async leave(): Promise<void> {
    const { paired } = this;
    if (this.hasRival && paired?.isOpen) await sleep(OWN_INITIALIZE_WAIT);
    if (!this.hasRival || !paired?.isOpen) paired?.connection.close();
  }

  private async pair(): Promise<ResumableStream | undefined> {
    const start = Date.now();
    for (;;) {
      await sleep(SAME_CLIENT_WINDOW);
      this.prune();
      const waited = Date.now() - start;
      const near = this.candidates.filter(({ at }) => at >= start - SAME_CLIENT_WINDOW);
      if (near.length > 1 || (near.length > 0 && this.rivalGets > 0)) {
        this.conflictUntil = Date.now() + CONFLICT_PAUSE;
        this.candidates = [];
        throw inUse();
      }
      const earlier = waited >= OWN_INITIALIZE_WAIT ? this.candidates.at(-1) : undefined;
      // A paired client that has had events would come back with a Last-Event-ID, so this is likely a new one.
      const patience = this.paired?.lastId ? PAIRING_TIMEOUT : OWN_INITIALIZE_WAIT;
      const stream = (near[0] ?? earlier)?.stream ?? (waited >= patience ? this.paired : undefined);
      if (stream) return this.choose(stream);
      if (waited >= PAIRING_TIMEOUT) return undefined;
    }
  }

  private choose(stream: ResumableStream): ResumableStream {
    this.release(stream);
    if (stream === this.paired) return stream;
    this.paired?.connection.close();
    this.paired = stream;
    this.hasRival = false;
    return stream;
  }

  /** The last client's socket may have closed just now, without that having been noticed yet. */
  private async isTaken(): Promise<boolean> {
    if (this.paired?.isOpen) await sleep(SAME_CLIENT_WINDOW);
    return this.paired?.isOpen === true;
  }

  private refuse(): Refusal {
    this.hasRival = true;
    this.refusedAt = Date.now();
    return inUse();
  }

  private prune(): void {
    if (this.paired?.connection.state === "closed") this.paired = undefined;
    this.candidates = this.candidates.filter(
      ({ stream, at }) => stream.connection.state !== "closed" && Date.now() - at < PAIRING_TIMEOUT,
    );
  }
}

/** The pairings that are in use, by user and address. */
export class Pairings {
  private readonly byKey = new Map<string, Pairing>();

  peek(user: string, address: string): Pairing | undefined {
    return this.byKey.get(`${address} ${user}`);
  }

  get(user: string, address: string): Pairing {
    const known = this.peek(user, address);
    if (known) return known;
    for (const [key, pairing] of this.byKey) if (pairing.isEmpty) this.byKey.delete(key);
    const pairing = new Pairing();
    this.byKey.set(`${address} ${user}`, pairing);
    return pairing;
  }
}

function inUse(): Refusal {
  return new Refusal(
    "connection_in_use",
    "Another client without a connection id is connected from this address. Give each client its own: " +
      'new AcpHttpClient({ …, headers: { "x-acp-connection-id": crypto.randomUUID() } })',
  );
}
