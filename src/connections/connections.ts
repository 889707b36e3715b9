import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Refusal } from "../rpc/errors.ts";
import { ignore } from "../rpc/waiting.ts";
import { shuttingDown } from "../sessions/refusals.ts";
import type { User } from "../users/user.ts";
import { Connection } from "./connection.ts";
import type { Core } from "./core.ts";
import { adopt, type ConnectionRecord } from "./record.ts";
import { Recorder } from "./recorder.ts";
import { Sent } from "./sent.ts";

const MAX_CONNECTIONS_PER_USER = 20_000;
const PURGE_INTERVAL = 60_000;
const LAST_WORDS_GRACE = 2000;

/** Every connection. A named one is found by its user and name, also after a restart. */
export class Connections {
  private readonly all = new Map<Connection, Recorder | undefined>();
  private readonly perUser = new Map<string, number>();
  private readonly named = new Map<string, Connection>();
  /** Names whose record is being read or given up. A request for one waits until that is over. */
  private readonly inTransit = new Map<string, Promise<unknown>>();
  private readonly arrivals = new EventEmitter().setMaxListeners(0);
  private purgedAt = 0;
  private isStopped = false;

  constructor(private readonly core: Core) {}

  get size(): number {
    return this.all.size;
  }

  /** A connection that lives as long as its one stream. */
  open(user: User, agent?: string): Connection {
    return this.admit(new Connection(this.core, { user, agent }));
  }

  /** A connection that outlives its streams. It replaces any of that name, as when a client starts again. */
  openNamed(user: User, name: string, agent?: string, afterId = 0): Connection {
    const earlier = this.named.get(keyOf(user.name, name));
    earlier?.close();
    const sent = Sent.after(earlier?.outbox.lastId ?? afterId);
    return this.admit(new Connection(this.core, { user, agent, named: { name, sent } }));
  }

  holds(user: User, name: string): boolean {
    return this.named.has(keyOf(user.name, name));
  }

  /** Adopts the connection if it is on record and no other node holds it. */
  async find(user: User, name: string): Promise<Connection | undefined> {
    const key = keyOf(user.name, name);
    while (!this.named.has(key) && this.inTransit.has(key)) await this.inTransit.get(key);
    if (!this.named.has(key)) await this.transit(key, this.adopt(user, name));
    const connection = this.named.get(key);
    if (connection) connection.user = user;
    return connection;
  }

  /** The next connection to be opened under this name, if that happens in time. */
  async awaitNamed(user: User, name: string, milliseconds: number): Promise<Connection | undefined> {
    const arrival = once(this.arrivals, keyOf(user.name, name), {
      signal: AbortSignal.timeout(milliseconds),
    });
    return (await arrival.catch(() => []))[0];
  }

  /** Never rejects: a record that is out of date costs a client a reload after a crash, and nothing more. */
  async save(connection: Connection): Promise<void> {
    await this.all.get(connection)?.save().catch(ignore);
  }

  /** For a connection that has been closed. */
  forget(connection: Connection): void {
    this.remove(connection, (recorder) => recorder.delete());
  }

  /** After a reload: connections follow their user's new settings, or close with the user. */
  refreshUsers(): void {
    for (const connection of this.all.keys()) {
      const user = this.core.users.find(connection.user.name);
      if (user) connection.user = user;
      else connection.close();
    }
  }

  sweep(now: number): void {
    const patience = this.core.config.timeouts.connection;
    for (const [connection, recorder] of this.all) {
      const { outbox, lastUse, isAnswering } = connection;
      if (isAnswering) connection.lastUse = now;
      else if (!outbox.hasStream && now - lastUse > patience) this.expire(connection);
      if (recorder?.isStale(now - patience / 2)) void this.save(connection);
    }
    if (now - this.purgedAt < Math.min(PURGE_INTERVAL, patience)) return;
    this.purgedAt = now;
    this.core.store.connections.deleteSavedBefore(now - 2 * patience).catch(ignore);
  }

  handOverIdle(): void {
    for (const connection of this.named.values()) {
      if (!connection.isAnswering && connection.pending.size === 0) this.handOver(connection);
    }
  }

  /** After a lapse of this node's lease, lets go of the connections that other nodes have adopted. */
  async dropTakenOver(): Promise<void> {
    const held = [...this.named];
    const ours = new Set(
      (await this.core.store.connections.ours()).map(({ owner, name }) => keyOf(owner, name)),
    );
    for (const [key, connection] of held) if (!ours.has(key)) this.handOver(connection);
  }

  /** Lets streams send what they hold, ends them cleanly, and leaves the records for the next gateway. */
  async stop(): Promise<void> {
    const deadline = Date.now() + LAST_WORDS_GRACE;
    const hasMore = ({ outbox, isAnswering }: Connection) =>
      isAnswering || (outbox.hasStream && !outbox.isEmpty);
    do await sleep(10);
    while ([...this.all.keys()].some(hasMore) && Date.now() < deadline);
    this.isStopped = true;
    for (const connection of this.all.keys()) this.handOver(connection);
    await Promise.all(this.inTransit.values());
  }

  private expire(connection: Connection): void {
    this.core.logger.debug({ user: connection.user.name, connection: connection.uid }, "connection expired");
    connection.close();
  }

  /** The client is told nothing: its stream ends, and whoever it reaches next carries on. */
  private handOver(connection: Connection): void {
    this.remove(connection, (recorder) => recorder.handOver());
    connection.outbox.end();
    connection.close();
  }

  private admit(connection: Connection, isStored = false): Connection {
    const { user, name } = connection;
    const count = this.perUser.get(user.name) ?? 0;
    if (this.isStopped || count >= MAX_CONNECTIONS_PER_USER) {
      connection.close();
      const message = `You have ${count} connections open. Close the ones that you do not use.`;
      throw this.isStopped ? shuttingDown() : new Refusal("quota_exceeded", message);
    }
    this.perUser.set(user.name, count + 1);
    this.all.set(connection, undefined);
    if (name === undefined) return connection;
    const key = keyOf(user.name, name);
    const start = { isStored, after: this.inTransit.get(key), onLost: () => this.handOver(connection) };
    this.all.set(connection, new Recorder(this.core.store.connections, connection, name, start));
    this.named.set(key, connection);
    this.arrivals.emit(key, connection);
    return connection;
  }

  private remove(connection: Connection, lastWrite: (recorder: Recorder) => Promise<unknown>): void {
    const { user, name } = connection;
    const recorder = this.all.get(connection);
    if (!this.all.delete(connection)) return;
    const count = (this.perUser.get(user.name) ?? 1) - 1;
    if (count > 0) this.perUser.set(user.name, count);
    else this.perUser.delete(user.name);
    if (name === undefined || !recorder) return;
    this.named.delete(keyOf(user.name, name));
    void this.transit(keyOf(user.name, name), lastWrite(recorder));
  }

  private async adopt(user: User, name: string): Promise<void> {
    const { store, draining, cluster } = this.core;
    if (this.isStopped || (draining && cluster?.servingPeers.length)) throw shuttingDown();
    const record = await store.connections.claim<ConnectionRecord>(user.name, name);
    const adopted = record && (await adopt(this.core, user, name, record));
    if (this.holds(user, name)) adopted?.close();
    else if (adopted) this.admit(adopted, true);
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
