import { randomBytes } from "node:crypto";
import { Refusal } from "../rpc/errors.ts";
import {
  errorText,
  GATEWAY_METHODS,
  gatewayMetaOf,
  type Message,
  type Params,
  type Request,
  type RequestId,
} from "../rpc/message.ts";
import { Peer } from "../rpc/peer.ts";
import { Deferred } from "../rpc/waiting.ts";
import type { Client } from "../sessions/client.ts";
import { isReserved, type View } from "../sessions/entries.ts";
import type { Session } from "../sessions/session.ts";
import type { User } from "../users/user.ts";
import { Attachment } from "./attachment.ts";
import type { Core } from "./core.ts";
import { handleNotification, handleRequest } from "./methods.ts";
import { type Gap, Outbox, type Sink } from "./outbox.ts";
import type { Item, Sent } from "./sent.ts";

const MAX_ATTACHMENTS = 2048;
const REMEMBERED_REQUESTS = 64;

export interface ConnectionOptions {
  user: User;
  /** The agent for sessions that name none, until `initialize` names one. */
  agent?: string;
  /** A named connection outlives its stream, and is recorded so that it outlives the gateway too. */
  named?: { name: string; sent: Sent; waiting?: Item[]; uid?: string };
}

/** A request whose answer is due on the stream. */
export interface Pending {
  id: RequestId;
  method: string;
  sessionId: string;
}

/** One client, on any transport. Give it the client's messages and a sink, and close it when the client leaves. */
export class Connection implements Client {
  readonly uid: string;
  readonly name?: string;
  readonly outbox: Outbox;
  readonly attachments = new Map<string, Attachment>();
  readonly pending = new Map<RequestId, Pending>();
  /** The answers that `answer` has yet to give, for a retry to wait on. */
  readonly answering = new Map<RequestId, Promise<string>>();
  /** Prompts that have not yet become turns. A cancel waits for them. */
  readonly admissions = new Set<Promise<unknown>>();
  /** The latest requests that were taken for the stream, so that a retry is not run twice. */
  taken: RequestId[] = [];
  /** The latest prompts that came as retries. Their first attempts may still be on the way. */
  private retried: RequestId[] = [];
  user: User;
  agent?: string;
  hello: Params = {};
  isInitialized = false;
  isClosed = false;
  hadStream = false;
  /** Updates were lost, and there was no request to fail with that news. */
  hasUntoldGap = false;
  awaySince: number | undefined = Date.now();
  lastUse = Date.now();
  private readonly peer: Peer;
  /** Event ids up to this are those of the connection that it replaced. */
  private readonly startId: number;
  private nextStream?: Deferred;
  private closing?: Deferred;

  constructor(
    readonly core: Core,
    { user, agent, named }: ConnectionOptions,
  ) {
    this.user = user;
    this.agent = agent;
    this.name = named?.name;
    this.uid = named?.uid ?? randomId();
    this.startId = named?.sent.start ?? 0;
    this.outbox = new Outbox(core.store.log, this, named?.sent, named?.waiting);
    // The prefix is new after a restart, so that a late reply cannot answer a newer question.
    this.peer = new Peer(
      {
        send: (text) => this.outbox.addNote(text),
        request: (method, params, incoming) => handleRequest({ ...incoming, client: this }, method, params),
        notification: (method, params) => void handleNotification(this, method, params),
      },
      randomId(),
    );
  }

  get closed(): Promise<void> {
    this.closing ??= new Deferred();
    return this.isClosed ? Promise.resolve() : this.closing.promise;
  }

  get isAnswering(): boolean {
    return this.peer.isAnswering;
  }

  /** It asked, in `initialize`, for seqs and the gateway's notices. */
  get isExtended(): boolean {
    return gatewayMetaOf(this.hello).extensions === true;
  }

  /** Takes any message from the client. A request's answer goes on the stream. */
  receive(message: Message): void {
    this.lastUse = Date.now();
    this.peer.receive(message);
  }

  /** Takes a request and gives the text of its answer, for the caller to deliver. */
  answer(request: Request): Promise<string> {
    this.lastUse = Date.now();
    const answer = this.peer.answer(request);
    if (this.answering.has(request.id)) return answer;
    const tracked = answer.finally(() => this.answering.delete(request.id));
    this.answering.set(request.id, tracked);
    return tracked;
  }

  /** Whether this prompt may have come before. `isMarked`: the client says that it is a retry. */
  isRepeat(id: RequestId, isMarked: boolean): boolean {
    if (this.retried.includes(id)) return true;
    if (isMarked) this.retried = [...this.retried.slice(1 - REMEMBERED_REQUESTS), id];
    return isMarked;
  }

  /** Whether a client at this position has been reading this connection, and not one that it replaced. */
  hasIssued(position: number): boolean {
    return position === 0 || (position > this.startId && position <= this.outbox.lastId);
  }

  /** Puts an answer on the stream when it is ready, after the updates that came before it. */
  answerOnStream(request: Pending, answer: Promise<string>): void {
    const { id } = request;
    const first = this.pending.get(id);
    if (first && this.answering.get(id) === answer) return;
    // A second request under an open id has been refused, and must not displace the first.
    const isDuplicate = first !== undefined;
    if (!isDuplicate) this.pending.set(id, request);
    this.taken = [...this.taken.slice(1 - REMEMBERED_REQUESTS), id];
    void answer.then((text) => {
      const isDue = isDuplicate || (this.pending.get(id) === request && this.pending.delete(id));
      if (isDue) this.outbox.addNote(text, id);
    });
  }

  request(method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    return this.peer.request(method, params, { signal });
  }

  notify(method: string, params: Params): void {
    if (!isReserved(method)) this.peer.notify(method, params);
  }

  /** Starts a new cursor just after this seq, in place of any that the connection had on the session. */
  attach(session: Session, seq = session.record.head): Attachment {
    const earlier = this.attachments.get(session.id);
    if (!earlier) this.checkRoom();
    earlier?.goLive();
    const attachment = new Attachment(this, session, seq);
    this.attachments.set(session.id, attachment);
    earlier?.drop();
    if (this.isClosed) attachment.drop();
    return attachment;
  }

  checkRoom(): void {
    if (this.attachments.size < MAX_ATTACHMENTS) return;
    const message = `A connection holds up to ${MAX_ATTACHMENTS} sessions. Send session/close for some.`;
    throw new Refusal("quota_exceeded", message);
  }

  /** `position` is the id of the last event that the client has. */
  openStream(sink: Sink, position = 0): void {
    this.awaySince = undefined;
    this.hadStream = true;
    const gap = this.outbox.open(sink, position);
    if (gap) this.tellOf(gap);
    this.nextStream?.resolve();
    this.nextStream = undefined;
    this.rerouteQuestions();
  }

  onStreamClosed(sink: Sink): void {
    if (!this.outbox.detach(sink)) return;
    this.awaySince = this.lastUse = Date.now();
    this.rerouteQuestions();
    void this.core.connections.save(this);
  }

  whenStreaming(): Promise<void> {
    if (this.outbox.hasStream) return Promise.resolve();
    this.nextStream ??= new Deferred();
    return this.nextStream.promise;
  }

  /** Its sessions stay, and their turns go on. */
  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.awaySince = Number.NEGATIVE_INFINITY;
    const reason = new Refusal(
      "connection_closed",
      "The connection was closed. Initialize a new one, and load the session.",
    );
    this.failPending(reason);
    this.peer.close(reason);
    for (const attachment of this.attachments.values()) attachment.drop();
    this.core.connections.forget(this);
    this.outbox.end();
    this.closing?.resolve();
  }

  view(replay: boolean): View {
    return { extended: this.isExtended, author: replay ? undefined : this.uid };
  }

  /** A note takes an event id but is not in the log, so a record that lacks it would hide a gap after a crash. */
  onNoteSent(): void {
    void this.core.connections.save(this);
  }

  onOverflow(): void {
    if (this.isClosed) return;
    this.core.logger.warn(
      { user: this.user.name, connection: this.uid },
      "closing a connection that does not read",
    );
    this.close();
  }

  private tellOf({ unanswered, isNews, isInherited }: Gap): void {
    const error = streamGap();
    const isTold = unanswered.length > 0 || (!isInherited && this.pending.size > 0);
    for (const id of unanswered) this.outbox.addNote(errorText(id, error), id);
    if (!isInherited) this.failPending(error);
    if (this.isExtended) this.peer.notify(`${GATEWAY_METHODS}stream_gap`, {});
    else this.hasUntoldGap = isNews && !isTold && this.attachments.size > 0;
  }

  private failPending(error: Refusal): void {
    const ids = [...this.pending.keys()];
    this.pending.clear();
    for (const id of ids) this.outbox.addNote(errorText(id, error), id);
  }

  private rerouteQuestions(): void {
    for (const { session } of this.attachments.values()) session.questions.reroute();
  }
}

export function streamGap(): Refusal {
  return new Refusal(
    "stream_gap",
    "Some updates did not reach this connection. Send session/load to catch up.",
  );
}

function randomId(): string {
  return randomBytes(9).toString("base64url");
}
