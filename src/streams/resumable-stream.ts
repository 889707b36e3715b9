import { ACP, GATEWAY, STREAMED } from "../../client/methods.ts";
import { Deferred, endsWithin } from "../async/waiting.ts";
import type { Config } from "../config/schema.ts";
import type { ClientIdentity, Connection, ConnectionObserver } from "../connections/connection.ts";
import type { Connections } from "../connections/connections.ts";
import type { Item, Sink } from "../connections/outbox.ts";
import { type Refusal, toRpcError } from "../rpc/errors.ts";
import { errorText, notificationText, type Request, type RequestId } from "../rpc/message.ts";
import { streamGap } from "../sessions/refusals.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { Store } from "../store/store.ts";
import type { Shares } from "../users/shares.ts";
import { answerFromLog, followQueued, isLogged, type OpenRequest, OpenRequests } from "./open-requests.ts";
import { Recorder, type RecorderOptions } from "./record.ts";
import { answersIn, countOf, ReplayBuffer, type ReplaySnapshot } from "./replay-buffer.ts";

const CATCHING_UP = new Set<string>([ACP.loadSession, ACP.resumeSession]);
/** How long a finished answer waits for a stream that is opening for the first time, or again. */
const FIRST_STREAM_GRACE = 100;
const RECONNECT_GRACE = 1000;

export interface StreamsContext {
  readonly config: Config;
  readonly draining: boolean;
  readonly cluster?: { readonly servingPeers: unknown[] };
  readonly connections: Connections;
  readonly sessions: Sessions;
  readonly shares: Shares;
  readonly store: Store;
}

export interface StreamOptions extends ClientIdentity, RecorderOptions {
  name: string;
  sent: ReplaySnapshot;
  taken?: RequestId[];
}

interface Delivery {
  /** The client says that this is a second copy. */
  isRetry: boolean;
  /** The client is sure to come back for its stream, and an answer in the body would overtake updates. */
  prefersStream: boolean;
  /** The POST can no longer carry the answer. */
  whenLeft(): Promise<unknown>;
}

/** A connection of /v2/rpc: its events are numbered and its state is stored, so it outlives sockets and gateways. */
export class ResumableStream implements ConnectionObserver {
  readonly name: string;
  readonly connection: Connection;
  readonly recorder: Recorder;
  readonly buffer: ReplayBuffer;
  readonly requests: OpenRequests;
  wasEverOpen: boolean;
  /** Event ids up to this are those of the connection that it replaced. */
  private readonly startId: number;
  private nextOpen?: Deferred;
  /** What waited when this gateway adopted the connection, until a stream opens. */
  private inherited?: Set<Item>;
  /** Updates were lost, and there was no request to fail with that news. */
  private hasUntoldGap = false;

  constructor(
    private readonly context: StreamsContext,
    { name, sent, taken = [], isStored, after, onEnd, ...identity }: StreamOptions,
  ) {
    const { connections, shares, store, cluster } = context;
    this.name = name;
    this.startId = sent.start;
    this.wasEverOpen = isStored && sent.lastId > 0;
    this.connection = connections.open(identity, this);
    this.buffer = new ReplayBuffer(sent, shares.of(identity.user.name).replay.reserve());
    this.requests = new OpenRequests(this.connection.outbox, taken);
    this.recorder = new Recorder(this, store.connections, cluster !== undefined, { isStored, after, onEnd });
  }

  get lastId(): number {
    return this.buffer.lastId;
  }

  get isOpen(): boolean {
    return this.connection.outbox.hasStream;
  }

  get isIdle(): boolean {
    return !this.connection.isAnswering && this.requests.due.length === 0;
  }

  /** Gives the answer for the POST's body, or undefined once it is due on the stream. */
  async request(
    message: Request,
    { isRetry, prefersStream, whenLeft }: Delivery,
  ): Promise<string | undefined> {
    const request = this.requests.take(message, isRetry, (taken) =>
      this.run(message, taken).catch((error: unknown) => errorText(message.id, toRpcError(error))),
    );
    const { answer } = request;
    if (request.delivery !== "body" || !answer) return undefined;
    if (!STREAMED.has(message.method)) return answer;
    if (!this.isOpen && !prefersStream) {
      this.nextOpen ??= new Deferred();
      const needsStream = Promise.race([this.nextOpen.promise, whenLeft()]);
      await Promise.race([answer, needsStream]);
      if (!(await endsWithin(needsStream, this.wasEverOpen ? RECONNECT_GRACE : FIRST_STREAM_GRACE)))
        return answer;
    }
    this.requests.answerOnStream(request, answer);
    // A 202 promises an answer, even from the next gateway.
    await this.recorder.save();
    return undefined;
  }

  /** Whether a client at this position has been reading this connection, and not one that it replaced. */
  hasIssued(position: number): boolean {
    return position === 0 || (position > this.startId && position <= this.lastId);
  }

  /** Replaces any stream, and goes on after the event with this id. */
  open(sink: Sink, position: number): void {
    const { outbox } = this.connection;
    outbox.end();
    if (this.buffer.canResume(position)) {
      const resending = outbox.waiting.filter((item) => item.id !== undefined);
      const unsent = outbox.waiting.filter((item) => item.id === undefined);
      outbox.requeue([...this.buffer.rewind(position, resending), ...unsent]);
    } else this.skipGap(position);
    this.inherited = undefined;
    this.wasEverOpen = true;
    this.nextOpen?.resolve();
    this.nextOpen = undefined;
    this.connection.openStream(sink);
  }

  onStreamClosed(sink: Sink): void {
    this.connection.onStreamClosed(sink);
    void this.recorder.save();
  }

  /** Call once the outbox has all that the last gateway left for it. */
  markInherited(): void {
    const { outbox } = this.connection;
    // What comes from now on must not join an inherited range.
    outbox.requeue([...outbox.waiting]);
    this.inherited = new Set(outbox.waiting);
  }

  /** The client is told nothing: its stream ends, and whichever gateway it reaches next carries on. */
  handOver(): void {
    this.recorder.handOver();
    this.connection.outbox.end();
    this.connection.close();
  }

  onSend(item: Item): number {
    // A note takes an event id but is not in the log, so a record that lacks it would hide a gap after a crash.
    if (item.type === "note") void this.recorder.save();
    return this.buffer.add(item);
  }

  onAttachmentsChanged(): void {
    void this.recorder.save();
  }

  onClosing(reason: Refusal): void {
    this.recorder.delete();
    this.requests.failDue(reason);
    this.buffer.release();
  }

  private async run(message: Request, request: OpenRequest): Promise<string> {
    const { context, connection } = this;
    const queued = request.wasRetried ? await followQueued(context, connection, request) : undefined;
    if (queued) return queued.answer;
    if (request.wasRetried && (await isLogged(context, connection, request)))
      return answerFromLog(context, connection, request);
    if (!this.hasUntoldGap) return connection.answer(message);
    if (message.method === ACP.prompt) {
      this.hasUntoldGap = false;
      throw streamGap();
    }
    const answer = await connection.answer(message);
    if (CATCHING_UP.has(message.method) && isResult(answer)) this.hasUntoldGap = false;
    return answer;
  }

  /** The client is at a position that cannot be served. It loses what waited, and is told so once. */
  private skipGap(position: number): void {
    const { connection, buffer, requests, inherited } = this;
    const { outbox } = connection;
    // After an adoption only what the last gateway left is in doubt, and the client may have had all of it.
    const lost = outbox.waiting.filter((item) => inherited?.has(item) ?? true);
    const isCertain =
      !inherited || lost.reduce((sum, item) => sum + countOf(item), 0) > position - buffer.lastId;
    // Errors and questions are still sent. A result is not, since it would imply that all its updates had arrived.
    const dropped = new Set(
      lost.filter((item) => item.type === "span" || (item.answers !== undefined && isResult(item.text))),
    );
    outbox.requeue(
      outbox.waiting.filter((item) => !dropped.has(item)).map((item) => ({ ...item, id: undefined })),
    );
    for (const id of [...buffer.restart(position), ...answersIn([...dropped])])
      outbox.addNote(errorText(id, streamGap()), id);
    if (!inherited) requests.failDue(streamGap());
    if (connection.isExtended) outbox.addNote(notificationText(GATEWAY.streamGap, {}));
    else
      this.hasUntoldGap =
        isCertain && answersIn([...outbox.waiting]).length === 0 && connection.attachments.size > 0;
  }
}

function isResult(answer: string): boolean {
  return "result" in JSON.parse(answer);
}
