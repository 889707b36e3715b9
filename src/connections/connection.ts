import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { Deferred } from "../async/waiting.ts";
import type { Config } from "../config/schema.ts";
import { Refusal, toRpcError } from "../rpc/errors.ts";
import { sizeOf } from "../rpc/limits.ts";
import { fieldsOf, gatewayMetaOf, type Message, type Params, type Request } from "../rpc/message.ts";
import { Peer } from "../rpc/peer.ts";
import type { Client, Driver } from "../sessions/client.ts";
import { isReserved } from "../sessions/log/entries.ts";
import type { Session } from "../sessions/session.ts";
import type { LogTable } from "../store/tables/log.ts";
import type { Reservation } from "../users/byte-quota.ts";
import type { Shares } from "../users/shares.ts";
import type { User } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import { Attachment } from "./attachment.ts";
import { handleRequest, type MethodContext } from "./methods.ts";
import { type Item, Outbox, type Sink } from "./outbox.ts";

const MAX_ATTACHMENTS = 2048;
/** About what an idle connection takes in memory. */
const OWN_BYTES = 2048;
const LAST_ANSWERS_GRACE = 5000;

/** `expired`: its token has run out, so it may only finish what it has started. */
type ConnectionState = "new" | "initialized" | "expired" | "closed";

export interface ConnectionsContext {
  readonly config: Config;
  readonly users: Users;
  readonly shares: Shares;
  readonly log: LogTable;
  readonly logger: Logger;
  readonly methods: MethodContext;
}

export interface ClientIdentity {
  user: User;
  /** The agent for sessions that name none. */
  agent?: string;
  /** Given when the client will send no `initialize`, as when a stored connection is restored. */
  initializeParams?: Params;
  uid?: string;
  driver?: Driver;
}

/** For a transport that lets its client resume. */
export interface ConnectionObserver {
  /** Gives the item's event id. */
  onSend(item: Item): number;
  onAttachmentsChanged(): void;
  /** It can still be written to. */
  onClosing(reason: Refusal): void;
}

/** One client, on any transport. Give it the client's messages and a sink, and close it when the client leaves. */
export class Connection implements Client {
  readonly uid: string;
  readonly driver?: Driver;
  readonly outbox: Outbox;
  readonly attachments = new Map<string, Attachment>();
  /** Prompts that have not yet become turns. A cancel waits for them. */
  readonly admissions = new Set<Promise<unknown>>();
  user: User;
  agent: string | undefined;
  initializeParams: Params;
  private current: ConnectionState;
  private readonly peer: Peer;
  private readonly memory: Reservation;
  private readonly closing = new Deferred();
  readonly closed = this.closing.promise;
  private lastUse = Date.now();

  constructor(
    private readonly context: ConnectionsContext,
    identity: ClientIdentity,
    private readonly onClosed: (connection: Connection) => void,
    private readonly observer?: ConnectionObserver,
  ) {
    const share = context.shares.of(identity.user.name);
    this.user = identity.user;
    this.agent = identity.agent;
    this.driver = identity.driver;
    this.initializeParams = identity.initializeParams ?? {};
    this.current = identity.initializeParams ? "initialized" : "new";
    this.uid = identity.uid ?? randomId();
    this.memory = share.settings.reserve(OWN_BYTES + sizeOf(identity.initializeParams));
    this.outbox = new Outbox(context.log, share, {
      onSend: (item) => observer?.onSend(item) ?? 0,
      view: (replay) => ({
        extended: this.isExtended,
        author: replay ? undefined : this.uid,
        capabilities: this.capabilities,
      }),
      onReadFailed: () =>
        this.warn("a connection's updates cannot be read from the log, and wait until they can"),
      onUndeliverable: (reason) => {
        if (this.current !== "closed") this.warn(`closing a connection that ${reason}`);
        this.close();
      },
    });
    // The prefix is new after a restart, so that a late reply cannot answer a newer question.
    this.peer = new Peer(
      {
        send: (text) => this.outbox.addNote(text),
        request: (method, params, incoming) =>
          handleRequest(context.methods, { client: this, ...incoming }, params, method),
        notification: (method, params) => this.onNotification(method, params),
      },
      randomId(),
    );
  }

  get state(): ConnectionState {
    return this.current;
  }

  get capabilities(): Params {
    return fieldsOf(this.initializeParams.clientCapabilities);
  }

  /** It asked, in `initialize`, for seqs and the gateway's notices. */
  get isExtended(): boolean {
    return gatewayMetaOf(this.initializeParams).extensions === true;
  }

  get awaySince(): number | undefined {
    return this.current === "closed" ? Number.NEGATIVE_INFINITY : this.outbox.awaySince;
  }

  get isAnswering(): boolean {
    return this.peer.isAnswering;
  }

  /** It has an answer or an update that a client with a stream has yet to get. */
  get hasMoreToSend(): boolean {
    return this.isAnswering || (this.outbox.hasStream && !this.outbox.isEmpty);
  }

  initialize(initializeParams: Params, agent: string | undefined): void {
    if (!this.memory.resize(OWN_BYTES + sizeOf(initializeParams))) throw this.memory.quota.refusal();
    this.agent = agent;
    this.initializeParams = initializeParams;
    if (this.current === "new") this.current = "initialized";
  }

  /** The client may send `initialize` again. */
  failInitialize(): void {
    if (this.current === "initialized") this.current = "new";
  }

  expire(): void {
    if (this.current !== "closed") this.current = "expired";
  }

  /** After a reload: it follows its user's new settings, or closes with the user. */
  refreshUser(): void {
    const user = this.context.users.find(this.user.name);
    if (user) this.user = user;
    else this.close();
  }

  /** Takes any message from the client. A request's answer goes on the stream. */
  receive(message: Message): void {
    this.lastUse = Date.now();
    this.peer.receive(message);
  }

  /** Takes a request and gives the text of its answer, for the transport to deliver. */
  answer(request: Request): Promise<string> {
    this.lastUse = Date.now();
    return this.peer.answer(request);
  }

  request(method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    return this.peer.request(method, params, { signal });
  }

  notify(method: string, params: Params): void {
    if (!isReserved(method)) this.peer.notify(method, params);
  }

  notice(method: string, params: Params): void {
    if (this.isExtended) this.peer.notify(method, params);
  }

  /** Starts a new cursor just after this seq, in place of any that the connection had on the session. */
  attach(session: Session, seq = session.record.head): Attachment {
    const earlier = this.attachments.get(session.id);
    if (!earlier) this.checkRoom();
    earlier?.goLive();
    const attachment: Attachment = new Attachment(this, session, seq, () => {
      if (this.attachments.get(session.id) === attachment) this.attachments.delete(session.id);
      this.observer?.onAttachmentsChanged();
    });
    this.attachments.set(session.id, attachment);
    earlier?.drop();
    if (this.current === "closed") attachment.drop();
    this.observer?.onAttachmentsChanged();
    return attachment;
  }

  checkRoom(): void {
    if (this.attachments.size < MAX_ATTACHMENTS) return;
    const message = `A connection holds up to ${MAX_ATTACHMENTS} sessions. Send session/close for some.`;
    throw new Refusal("quota_exceeded", message);
  }

  openStream(sink: Sink): void {
    this.outbox.open(sink);
    this.rerouteQuestions();
  }

  onStreamClosed(sink: Sink): void {
    if (this.outbox.detach(sink)) this.rerouteQuestions();
  }

  /** Resolves when the turns that now run in its sessions have ended, and it has been sent their ends. */
  async turnsEnded(): Promise<void> {
    await Promise.all([...this.attachments.values()].map(({ session }) => session.turn?.ended));
    const deadline = Date.now() + LAST_ANSWERS_GRACE;
    do await sleep(50);
    while (this.hasMoreToSend && Date.now() < deadline);
  }

  /** Closes it if its client has abandoned it. */
  sweep(now: number): void {
    if (this.isAnswering) this.lastUse = now;
    if (now - Math.max(this.lastUse, this.awaySince ?? now) <= this.context.config.timeouts.connection)
      return;
    this.context.logger.debug({ user: this.user.name, connection: this.uid }, "connection expired");
    this.close();
  }

  /** Its sessions stay, and their turns go on. */
  close(): void {
    if (this.current === "closed") return;
    this.current = "closed";
    const message = "The connection was closed. Initialize a new one, and load the session.";
    const reason = new Refusal("connection_closed", message);
    this.observer?.onClosing(reason);
    this.peer.close(reason);
    for (const attachment of this.attachments.values()) attachment.drop();
    this.onClosed(this);
    this.outbox.close();
    this.memory.release();
    this.closing.resolve();
  }

  /** A notification has no answer, so a refusal can only be logged. */
  private onNotification(method: string, params: Params): void {
    const request = { client: this, id: "", signal: new AbortController().signal, isNotification: true };
    handleRequest(this.context.methods, request, params, method).catch((error: unknown) => {
      const refusal = toRpcError(error);
      const code = refusal instanceof Refusal ? refusal.reason : refusal.code;
      this.warn("a notification was not passed on", { method: method.slice(0, 100), code });
    });
  }

  private rerouteQuestions(): void {
    for (const { session } of this.attachments.values()) session.questions.reroute();
  }

  private warn(message: string, fields?: object): void {
    this.context.logger.warn({ user: this.user.name, connection: this.uid, ...fields }, message);
  }
}

function randomId(): string {
  return randomBytes(9).toString("base64url");
}
