import { EventEmitter, once } from "node:events";
import { chore } from "../async/chores.ts";
import { ignore } from "../async/waiting.ts";
import { shuttingDown } from "../sessions/refusals.ts";
import type { User } from "../users/user.ts";
import { answerFromLog, followQueued, type Pending } from "./open-requests.ts";
import type { ConnectionRecord } from "./record.ts";
import { emptyAfter } from "./replay-buffer.ts";
import { ResumableStream, type StreamOptions, type StreamsContext } from "./resumable-stream.ts";

const PURGE_INTERVAL = 60_000;
const RECORDS_PER_COMMIT = 32;

/** The resumable streams of this node. Each is found by its user and name, also after a restart. */
export class Streams {
  private readonly byKey = new Map<string, ResumableStream>();
  /** Names whose record is being read or given up. A request for one waits until that is over. */
  private readonly inTransit = new Map<string, Promise<unknown>>();
  private readonly arrivals = new EventEmitter().setMaxListeners(0);
  private readonly refresh = chore((now) => this.refreshRecords(now - this.patience / 2));
  private readonly purge = chore(
    (now) => this.context.store.connections.deleteSavedBefore(now - 2 * this.patience),
    () => Math.min(PURGE_INTERVAL, this.patience),
  );
  private isStopped = false;

  constructor(private readonly context: StreamsContext) {}

  /** It replaces any of that name, as when a client starts again. Its event ids follow that one's, or `afterId`. */
  open(user: User, name: string, agent?: string, afterId = 0): ResumableStream {
    const key = keyOf(user.name, name);
    const earlier = this.byKey.get(key);
    earlier?.connection.close();
    const sent = emptyAfter(earlier?.lastId ?? afterId);
    return this.add({ user, agent, name, sent, isStored: false, after: this.inTransit.get(key) });
  }

  holds(user: User, name: string): boolean {
    return this.byKey.has(keyOf(user.name, name));
  }

  /** Adopts the connection if it is on record and no other node holds it. */
  async find(user: User, name: string): Promise<ResumableStream | undefined> {
    const key = keyOf(user.name, name);
    while (!this.byKey.has(key) && this.inTransit.has(key)) await this.inTransit.get(key);
    if (!this.byKey.has(key)) await this.transit(key, this.adopt(user, name));
    return this.byKey.get(key);
  }

  /** The next stream to be opened under this name, if that happens in time. */
  async next(user: User, name: string, milliseconds: number): Promise<ResumableStream | undefined> {
    const arrival = once(this.arrivals, keyOf(user.name, name), {
      signal: AbortSignal.timeout(milliseconds),
    });
    return (await arrival.catch(() => []))[0];
  }

  sweep(now: number): void {
    this.refresh(now);
    this.purge(now);
  }

  handOverIdle(): void {
    for (const stream of this.byKey.values()) if (stream.isIdle) stream.handOver();
  }

  /** After a lapse of this node's lease, lets go of the connections that other nodes have adopted. */
  async dropTakenOver(): Promise<void> {
    const held = [...this.byKey];
    const ours = new Set(
      (await this.context.store.connections.ours()).map(({ owner, name }) => keyOf(owner, name)),
    );
    for (const [key, stream] of held) if (!ours.has(key)) stream.handOver();
  }

  /** Ends the streams cleanly, and leaves their records for the next gateway. */
  async stop(): Promise<void> {
    this.isStopped = true;
    for (const stream of this.byKey.values()) stream.handOver();
    await Promise.all(this.inTransit.values());
  }

  private get patience(): number {
    return this.context.config.timeouts.connection;
  }

  /** A few at a time, since one commit of thousands would hold up every stream. */
  private async refreshRecords(savedBefore: number): Promise<void> {
    const due = [...this.byKey.values()].filter(({ recorder }) => recorder.isStale(savedBefore));
    while (due.length > 0)
      await Promise.all(due.splice(0, RECORDS_PER_COMMIT).map(({ recorder }) => recorder.save()));
  }

  private add(options: Omit<StreamOptions, "onEnd">): ResumableStream {
    const key = keyOf(options.user.name, options.name);
    const onEnd = (lastWrite: Promise<unknown>) => {
      this.byKey.delete(key);
      void this.transit(key, lastWrite);
    };
    const stream = new ResumableStream(this.context, { onEnd, ...options });
    this.byKey.set(key, stream);
    this.arrivals.emit(key, stream);
    return stream;
  }

  /** Rebuilds a connection that another gateway process held, with its pending prompts answered from the log. */
  private async adopt(user: User, name: string): Promise<void> {
    const { context } = this;
    const { store, draining, cluster } = context;
    // A draining node leaves connections to the other nodes, if there are any.
    if (this.isStopped || (draining && cluster?.servingPeers.length)) throw shuttingDown();
    const record = await store.connections.claim<ConnectionRecord>(user.name, name);
    if (!record) return;
    const { uid, agent, taken, pending, outbox } = record;
    const answerOf = async (request: Pending) =>
      (await followQueued(context, { user, uid }, request)) ?? answerFromLog(context, { user, uid }, request);
    const answers = await Promise.all(pending.map(answerOf));
    const sessions = await Promise.all(
      record.sessions.map(([id]) => context.sessions.find(user, id, { asViewer: true })),
    );
    if (this.holds(user, name)) return;
    const identity = { user, agent, uid, initializeParams: record.hello };
    const stream = this.add({ ...identity, name, taken, sent: outbox.sent, isStored: true });
    const { connection } = stream;
    connection.outbox.requeue(outbox.waiting);
    for (const [index, [, seq]] of record.sessions.entries()) {
      const session = sessions[index];
      if (session) connection.attach(session, seq).goLive();
    }
    for (const [index, request] of pending.entries()) {
      const known = answers[index] ?? "";
      if (typeof known === "string") connection.outbox.addNote(known, request.id);
      else stream.requests.resume(request, known.answer);
    }
    stream.markInherited();
  }

  private transit(key: string, work: Promise<unknown>): Promise<unknown> {
    const over: Promise<unknown> = work
      .catch(ignore)
      .then(() => this.inTransit.get(key) === over && this.inTransit.delete(key));
    this.inTransit.set(key, over);
    return work;
  }
}

function keyOf(user: string, name: string): string {
  return JSON.stringify([user, name]);
}
