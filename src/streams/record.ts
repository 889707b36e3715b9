import type { Item } from "../connections/outbox.ts";
import { logIfFault } from "../rpc/errors.ts";
import { errorText, type Params, type RequestId, withGatewayMeta } from "../rpc/message.ts";
import { streamGap } from "../sessions/refusals.ts";
import type { ConnectionTable } from "../store/tables/connections.ts";
import type { Pending } from "./open-requests.ts";
import type { ReplaySnapshot } from "./replay-buffer.ts";
import type { ResumableStream } from "./resumable-stream.ts";

/** A record keeps the text of its answers up to this. */
const MAX_STORED_TEXT = 4 * 2 ** 20;
/** How many of the last items sent a record keeps: few on the hot path, many when a client must resume. */
const ROUTINE_DEPTH = 8;
const RESUME_DEPTH = 4096;

/** A resumable stream as it is stored. It holds none of the client's `_meta`, which may be secret. */
export interface ConnectionRecord {
  uid: string;
  agent?: string;
  /** The parameters of `initialize`. Like the other names here, it is part of the stored format. */
  hello: Params;
  sessions: [id: string, seq: number][];
  pending: Pending[];
  /** The latest requests that are answered on the stream. A copy of one must not run again. */
  taken: RequestId[];
  outbox: { sent: ReplaySnapshot; waiting: Item[] };
}

export interface RecorderOptions {
  /** The record exists already, in this node's name. */
  isStored: boolean;
  /** The last write of the connection that had this name before. */
  after?: Promise<unknown>;
  /** The stream is over on this node, once its record's last write is done. */
  onEnd(lastWrite: Promise<unknown>): void;
}

/** Keeps one connection's record, with its writes in order. A failed write costs a client a reload after a crash. */
export class Recorder {
  private savedAt = Date.now();
  private savedId: number;
  private last: Promise<unknown>;
  private next?: Promise<unknown>;
  private hasEnded = false;

  constructor(
    private readonly stream: ResumableStream,
    private readonly table: ConnectionTable,
    /** Other nodes use the same table. */
    private readonly isShared: boolean,
    private readonly options: RecorderOptions,
  ) {
    this.savedId = stream.lastId;
    this.last = options.after ?? Promise.resolve();
  }

  /** Commits the connection as it stands once the work at hand is done. Never rejects. */
  save(): Promise<unknown> {
    this.next ??= this.inOrder(() => {
      this.next = undefined;
      return this.write();
    });
    return this.next;
  }

  /** The record is behind the stream, or is as old as this. */
  isStale(savedBefore: number): boolean {
    return this.stream.lastId !== this.savedId || this.savedAt < savedBefore;
  }

  /** Leaves the connection as it is now for another gateway process to adopt. */
  handOver(): void {
    const { name, connection } = this.stream;
    const record = recordOf(this.stream, RESUME_DEPTH);
    this.end(() => this.table.update(connection.user.name, name, record, { release: true }));
  }

  delete(): void {
    const { name, connection } = this.stream;
    this.end(() => this.table.delete(connection.user.name, name));
  }

  private end(write: () => Promise<unknown>): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.options.onEnd(this.inOrder(write));
  }

  private async write(): Promise<void> {
    const { stream, options } = this;
    const { connection, name, lastId } = stream;
    if (this.hasEnded || connection.state === "new") return;
    const { outbox, user } = connection;
    const record = recordOf(stream, outbox.hasStream ? ROUTINE_DEPTH : RESUME_DEPTH);
    // Among nodes only the first write may take the name, or a node that was paused could take it back.
    const isOurs = await (options.isStored && this.isShared
      ? this.table.update(user.name, name, record)
      : this.table.create(user.name, name, record));
    options.isStored = true;
    this.savedAt = Date.now();
    this.savedId = lastId;
    if (!isOurs) stream.handOver();
  }

  private inOrder(write: () => Promise<unknown>): Promise<unknown> {
    this.last = this.last.then(write).catch(logIfFault);
    return this.last;
  }
}

/** With the last `depth` items that were sent. */
function recordOf({ connection, requests, buffer }: ResumableStream, depth: number): ConnectionRecord {
  const sent = buffer.snapshot(depth);
  const { uid, agent, initializeParams, isExtended, attachments, outbox } = connection;
  let room = MAX_STORED_TEXT;
  const lasting = (item: Item): Item => {
    if (item.type === "span") return { ...item };
    // The agent's own requests die with this gateway, so of the notes only answers keep their text.
    if (item.answers === undefined) return { ...item, text: "" };
    if (item.text.length > room) return { ...item, text: errorText(item.answers, streamGap()) };
    room -= item.text.length;
    return item;
  };
  return {
    uid,
    agent,
    hello: withGatewayMeta(
      { clientCapabilities: initializeParams.clientCapabilities },
      { extensions: isExtended },
    ),
    sessions: [...attachments].map(([id, { seq }]) => [id, seq]),
    pending: requests.due,
    taken: requests.taken,
    outbox: { sent: { ...sent, items: sent.items.map(lasting) }, waiting: outbox.waiting.map(lasting) },
  };
}
