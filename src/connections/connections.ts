import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Refusal } from "../rpc/errors.ts";
import { ignore } from "../rpc/waiting.ts";
import type { User } from "../users/user.ts";
import { Connection } from "./connection.ts";
import type { Core } from "./core.ts";
import { adopt, type ConnectionRecord, recordOf } from "./record.ts";
import { Sent } from "./sent.ts";

const MAX_CONNECTIONS_PER_USER = 20_000;
/** How many of the outbox's last items a record keeps: few on the hot path, many when a client must resume. */
const ROUTINE_DEPTH = 8;
const RESUME_DEPTH = 4096;
const PURGE_INTERVAL = 60_000;
const LAST_WORDS_GRACE = 2000;

interface Saved {
  at: number;
  lastId: number;
  next?: Promise<void>;
}

/** Every connection. A named one is found by its user and name, also after a restart. */
export class Connections {
  private readonly all = new Map<Connection, Saved>();
  private readonly perUser = new Map<string, number>();
  private readonly named = new Map<string, Connection>();
  private readonly adopting = new Map<string, Promise<Connection | undefined>>();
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
  openNamed(user: User, name: string, agent?: string): Connection {
    const earlier = this.named.get(keyOf(user, name));
    earlier?.close();
    return this.admit(
      new Connection(this.core, {
        user,
        agent,
        named: { name, sent: Sent.after(earlier?.outbox.lastId ?? 0) },
      }),
    );
  }

  async find(user: User, name: string): Promise<Connection | undefined> {
    const connection = this.named.get(keyOf(user, name)) ?? (await this.adoptOnce(user, name));
    if (connection) connection.user = user;
    return connection;
  }

  /** The next connection to be opened under this name, if that happens in time. */
  async awaitNamed(user: User, name: string, milliseconds: number): Promise<Connection | undefined> {
    const arrival = once(this.arrivals, keyOf(user, name), { signal: AbortSignal.timeout(milliseconds) });
    return (await arrival.catch(() => []))[0];
  }

  /** Commits the connection's record as it stands once the current work is done. */
  save(connection: Connection): Promise<void> {
    const saved = this.all.get(connection);
    if (!saved || connection.name === undefined) return Promise.resolve();
    saved.next ??= Promise.resolve().then(() => {
      saved.next = undefined;
      return this.write(connection, saved);
    });
    return saved.next;
  }

  /** A record that is out of date costs a client a reload after a crash, and nothing more. */
  saveSoon(connection: Connection): void {
    this.save(connection).catch(ignore);
  }

  forget(connection: Connection): void {
    const { user, name } = connection;
    if (!this.all.delete(connection)) return;
    const count = (this.perUser.get(user.name) ?? 1) - 1;
    if (count > 0) this.perUser.set(user.name, count);
    else this.perUser.delete(user.name);
    if (name === undefined || this.isStopped) return;
    const key = keyOf(user, name);
    this.named.delete(key);
    // Until its record is gone, a request for the name must not bring it back.
    const gone = this.core.store.connections.delete(user.name, name).catch(ignore);
    this.adopting.set(
      key,
      gone.then(() => this.named.get(key)),
    );
    void gone.then(() => this.adopting.delete(key));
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
    for (const [connection, saved] of this.all) {
      const { outbox, lastUse, isAnswering } = connection;
      if (isAnswering) connection.lastUse = now;
      else if (!outbox.hasStream && now - lastUse > patience) connection.close();
      if (outbox.lastId !== saved.lastId || now - saved.at > patience / 2) this.saveSoon(connection);
    }
    if (now - this.purgedAt < Math.min(PURGE_INTERVAL, patience)) return;
    this.purgedAt = now;
    this.core.store.connections.deleteSavedBefore(now - 2 * patience).catch(ignore);
  }

  /** Lets streams send what they hold, ends them cleanly, and leaves the records for the next gateway. */
  async stop(): Promise<void> {
    const connections = [...this.all.keys()];
    const deadline = Date.now() + LAST_WORDS_GRACE;
    const hasMore = ({ outbox, isAnswering }: Connection) =>
      isAnswering || (outbox.hasStream && !outbox.isEmpty);
    do await sleep(10);
    while (connections.some(hasMore) && Date.now() < deadline);
    for (const { outbox } of connections) outbox.end();
    await Promise.allSettled(connections.map((connection) => this.save(connection)));
    this.isStopped = true;
  }

  private admit(connection: Connection): Connection {
    const { user, name } = connection;
    const count = this.perUser.get(user.name) ?? 0;
    if (count >= MAX_CONNECTIONS_PER_USER) {
      connection.close();
      throw new Refusal(
        "quota_exceeded",
        `You have ${count} connections open. Close the ones that you do not use.`,
      );
    }
    this.perUser.set(user.name, count + 1);
    this.all.set(connection, { at: Date.now(), lastId: connection.outbox.lastId });
    if (name !== undefined) {
      this.named.set(keyOf(user, name), connection);
      this.arrivals.emit(keyOf(user, name), connection);
    }
    return connection;
  }

  private adoptOnce(user: User, name: string): Promise<Connection | undefined> {
    const key = keyOf(user, name);
    const adoption =
      this.adopting.get(key) ?? this.adopt(user, name).finally(() => this.adopting.delete(key));
    this.adopting.set(key, adoption);
    return adoption;
  }

  private async adopt(user: User, name: string): Promise<Connection | undefined> {
    const record = await this.core.store.connections.get<ConnectionRecord>(user.name, name);
    const adopted = record && (await adopt(this.core, user, name, record));
    const newer = this.named.get(keyOf(user, name));
    if (!newer) return adopted && this.admit(adopted);
    adopted?.close();
    return newer;
  }

  private async write(connection: Connection, saved: Saved): Promise<void> {
    const { user, name, outbox } = connection;
    if (name === undefined || connection.isClosed || !connection.isInitialized || this.isStopped) return;
    saved.at = Date.now();
    saved.lastId = outbox.lastId;
    await this.core.store.connections.save(
      user.name,
      name,
      recordOf(connection, outbox.hasStream ? ROUTINE_DEPTH : RESUME_DEPTH),
    );
  }
}

function keyOf(user: User, name: string): string {
  return JSON.stringify([user.name, name]);
}
