import { ignore } from "../rpc/waiting.ts";
import type { ConnectionTable } from "../store/connections.ts";
import type { Connection } from "./connection.ts";
import { recordOf } from "./record.ts";

/** How many of the outbox's last items a record keeps: few on the hot path, many when a client must resume. */
const ROUTINE_DEPTH = 8;
const RESUME_DEPTH = 4096;

/** Keeps one named connection's record, with its writes in order. */
export class Recorder {
  private savedAt = Date.now();
  private savedId: number;
  private next?: Promise<void>;
  private isFinished = false;

  constructor(
    private readonly table: ConnectionTable,
    private readonly connection: Connection,
    private readonly name: string,
    private readonly start: { isStored: boolean; after?: Promise<unknown>; onLost(): void },
    private last: Promise<unknown> = start.after ?? Promise.resolve(),
  ) {
    this.savedId = connection.outbox.lastId;
  }

  /** The record is behind the stream, or is as old as this. */
  isStale(savedBefore: number): boolean {
    return this.connection.outbox.lastId !== this.savedId || this.savedAt < savedBefore;
  }

  /** Commits the connection as it stands once the work at hand is done. */
  save(): Promise<void> {
    this.next ??= this.inOrder(() => {
      this.next = undefined;
      return this.write();
    });
    return this.next;
  }

  /** Leaves the connection as it is now for another gateway process to adopt. */
  handOver(): Promise<unknown> {
    const { table, connection, name } = this;
    const record = structuredClone(recordOf(connection, RESUME_DEPTH));
    return this.finish(() => table.update(connection.user.name, name, record, { release: true }));
  }

  delete(): Promise<unknown> {
    return this.finish(() => this.table.delete(this.connection.user.name, this.name));
  }

  private finish(write: () => Promise<unknown>): Promise<unknown> {
    this.isFinished = true;
    return this.inOrder(write).catch(ignore);
  }

  private async write(): Promise<void> {
    const { table, connection, name, start } = this;
    if (this.isFinished || !connection.isInitialized) return;
    const { outbox, user, core } = connection;
    const lastId = outbox.lastId;
    const record = recordOf(connection, outbox.hasStream ? ROUTINE_DEPTH : RESUME_DEPTH);
    // Among nodes only the first write may take the name, or a node that was paused could take it back.
    const isOurs = await (start.isStored && core.cluster
      ? table.update(user.name, name, record)
      : table.create(user.name, name, record));
    start.isStored = true;
    this.savedAt = Date.now();
    this.savedId = lastId;
    if (!isOurs) start.onLost();
  }

  private inOrder<T>(write: () => Promise<T>): Promise<T> {
    const written = this.last.then(write);
    this.last = written.catch(ignore);
    return written;
  }
}
