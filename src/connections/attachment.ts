import type { Reader } from "../sessions/client.ts";
import type { Session } from "../sessions/session.ts";
import type { Connection } from "./connection.ts";

/** One connection's cursor on one session's log. It is held at first, until `goLive`. */
export class Attachment implements Reader {
  isLive = false;

  constructor(
    readonly client: Connection,
    readonly session: Session,
    /** The last entry that has been handed to the outbox. */
    public seq: number,
  ) {
    session.log.readers.add(this);
  }

  /** Queues the history from this seq up to the cursor. */
  replay(firstSeq: number): void {
    const count = this.seq - firstSeq + 1;
    this.client.outbox.addSpan({
      type: "span",
      session: this.session.record.key,
      seq: firstSeq,
      count,
      replay: true,
    });
  }

  goLive(): void {
    if (this.isLive || !this.session.log.readers.has(this)) return;
    this.isLive = true;
    this.advance(this.session.record.head);
    this.session.questions.reroute();
  }

  advance(head: number, entries?: string[]): void {
    const count = head - this.seq;
    if (!this.isLive || count <= 0) return;
    const span = {
      type: "span" as const,
      session: this.session.record.key,
      seq: this.seq + 1,
      count,
      replay: false,
    };
    this.seq = head;
    this.client.outbox.addSpan(span, entries?.length === count ? entries : undefined);
  }

  drop(): void {
    const { session, client } = this;
    session.log.readers.delete(this);
    if (client.attachments.get(session.id) === this) client.attachments.delete(session.id);
    session.questions.reroute();
  }
}
