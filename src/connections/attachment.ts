import type { Reader } from "../sessions/client.ts";
import type { Session } from "../sessions/session.ts";
import type { Connection } from "./connection.ts";
import type { LogRange } from "./outbox.ts";

/** One connection's cursor on one session's log. It is held at first, until `goLive`. */
export class Attachment implements Reader {
  isLive = false;
  readonly isViewer: boolean;
  /** The session had prompts queued, which its client may have been told of. */
  private readonly sawQueue: boolean;

  constructor(
    readonly client: Connection,
    readonly session: Session,
    /** The last entry that has been handed to the outbox. */
    public seq: number,
    private readonly onDrop: () => void,
  ) {
    this.isViewer = client.user.name !== session.record.owner;
    session.log.readers.add(this);
    this.sawQueue = session.queue.shown.length > 0;
  }

  /** Queues the history from this seq up to the cursor. */
  replay(firstSeq: number): void {
    this.client.outbox.addRange(this.range(firstSeq, this.seq, true));
  }

  goLive(): void {
    if (this.isLive || !this.session.log.readers.has(this)) return;
    this.isLive = true;
    const { record, queue, questions } = this.session;
    this.advance(record.head);
    if (this.sawQueue || queue.shown.length > 0) queue.showTo(this.client);
    questions.reroute();
  }

  advance(head: number, entries?: string[]): void {
    if (!this.isLive || head <= this.seq) return;
    const range = this.range(this.seq + 1, head, false);
    this.seq = head;
    this.client.outbox.addRange(range, entries?.length === range.count ? entries : undefined);
  }

  drop(): void {
    this.session.log.readers.delete(this);
    this.onDrop();
    this.session.questions.reroute();
  }

  private range(seq: number, lastSeq: number, replay: boolean): LogRange {
    const { key } = this.session.record;
    const isViewed = this.isViewer || undefined;
    return { type: "span", session: key, seq, count: lastSeq - seq + 1, replay, isViewed, id: undefined };
  }
}
