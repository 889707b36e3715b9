import { needsSession } from "../../client/methods.ts";
import { logIfFault, messageOf, Refusal } from "../rpc/errors.ts";
import { type Envelope, hasLongId, scanEnvelope, sizeOf, tooComplex, tooLarge } from "../rpc/limits.ts";
import { isMessage, type Message, type Params, parseOrSkip, type RequestId } from "../rpc/message.ts";
import { type Incoming, Peer } from "../rpc/peer.ts";
import type { ClientPeer, ClientRequestRef, Slot, SlotRequest } from "./slot.ts";
import type { Wiretap } from "./wiretap.ts";
import type { Worker } from "./worker.ts";

const MAX_EARLY_BYTES = 8 * 2 ** 20;
const MAX_STRAY_LINES = 100_000;
/** Sessions and subagents on one worker. */
const MAX_ROUTES = 10_000;
const SENDER = "The agent";
/** A window title, a colour or a byte order mark that a wrapper script prints ends up on a message's line. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it looks for
const TERMINAL_ESCAPES = /\x1b(?:\][^\x07\x1b]*(?:\x07|\x1b\\)|\[[0-?]*[ -/]*[@-~]|[ -/]*[0-~])|^\ufeff/g;

type RouterOwner = Pick<Worker, "slots" | "share" | "write" | "onStray" | "onBroken">;

/** The JSON-RPC conversation with one worker. It finds the session that each message is about. */
export class Router {
  private readonly peer: Peer;
  private readonly routes = new Map<unknown, Slot>();
  private readonly requesters = new Map<unknown, ClientRequestRef>();
  /** Updates that came before the answer that names their session. */
  private early: [method: string, params: Params][] = [];
  private earlyBytes = 0;
  private strayLines = 0;
  private sendingFor?: Slot;

  constructor(
    private readonly owner: RouterOwner,
    private readonly wiretap?: Wiretap,
  ) {
    this.peer = new Peer({
      send: (text) => this.send(text),
      request: async (method, params, incoming) => {
        using _held = owner.share.incoming.reserve(sizeOf([method, params]));
        return await this.onRequest(method, params, incoming);
      },
      notification: (method, params) => this.onNotification(method, params),
    });
  }

  async request(
    slot: Slot,
    method: string,
    params: Params,
    { requester, ...options }: SlotRequest,
  ): Promise<unknown> {
    let sentId: RequestId | undefined;
    const onId = (id: RequestId) => {
      sentId = id;
      this.sendingFor = slot;
      if (requester) this.requesters.set(id, requester);
    };
    try {
      return await this.peer.request(method, params, { onId, ...options });
    } finally {
      this.requesters.delete(sentId);
    }
  }

  notify(method: string, params: Params): void {
    this.peer.notify(method, params);
  }

  route(sessionId: string, slot: Slot): void {
    // An agent that gives two sessions one id must not take over the first one's updates.
    if (this.routes.has(sessionId) || this.routes.size >= MAX_ROUTES || hasLongId({ id: sessionId })) return;
    this.routes.set(sessionId, slot);
    const held = this.early;
    this.early = [];
    this.earlyBytes = 0;
    for (const [method, params] of held) this.onNotification(method, params);
  }

  isRouted(sessionId: string, slot: Slot): boolean {
    return this.routes.get(sessionId) === slot;
  }

  unroute(slot: Slot): void {
    for (const [sessionId, routed] of this.routes) if (routed === slot) this.routes.delete(sessionId);
  }

  close(reason: Refusal): void {
    this.peer.close(reason);
  }

  line(raw: string): void {
    const text = raw[0] === "{" && raw.at(-1) === "}" ? raw : raw.replace(TERMINAL_ESCAPES, "");
    // A failed parse is slow, so most stray text is told without one.
    const isJson = looksLikeMessage(text);
    const refusal = isJson ? tooComplex(SENDER, text) : undefined;
    const message = isJson && !refusal && text.includes("jsonrpc") ? parseOrSkip(text) : undefined;
    if (refusal) this.refuse(scanEnvelope(text), refusal);
    else if (isMessage(message)) this.receive(message, text);
    else this.skip(text);
  }

  oversize(head: string, tail: string): void {
    if (looksLikeMessage(head)) this.refuse(scanEnvelope(head, tail), tooLarge(SENDER));
    else this.skip(head);
  }

  private skip(text: string): void {
    this.owner.onStray(text);
    if (++this.strayLines !== MAX_STRAY_LINES) return;
    const message = `The agent printed ${MAX_STRAY_LINES} lines in a row that are not JSON-RPC, and was stopped. Have it log to stderr.`;
    this.owner.onBroken(new Refusal("agent_exited", message));
  }

  private receive(message: Message, text: string): void {
    this.strayLines = 0;
    try {
      this.wiretap?.see("from-agent", text, (id) => this.routes.get(id));
      this.peer.receive(message);
    } catch (error) {
      // Thrown on, it would end the gateway and every other session with it.
      logIfFault(error);
      const cause = `The gateway could not handle a message from the agent (${messageOf(error)}). Try again.`;
      this.owner.onBroken(new Refusal("internal_error", cause));
    }
  }

  private send(text: string): void {
    this.wiretap?.see("to-agent", text, (id) => this.sendingFor ?? this.routes.get(id));
    this.sendingFor = undefined;
    this.owner.write(text);
  }

  private refuse(seen: Envelope, error: Refusal): void {
    if (this.peer.refuseUnread(seen, error)) return;
    const inbox = this.routes.get(seen.sessionId)?.inbox;
    if (inbox) inbox.onLoss(error);
    else this.owner.onBroken(error);
  }

  private onNotification(method: string, params: Params): void {
    const slot = this.routes.get(params.sessionId);
    // A worker that is being stopped has no slots, and what it still says belongs to no session.
    if (slot && this.owner.slots.has(slot)) slot.inbox?.onNotification(slot, method, params);
    else if (params.sessionId == null) for (const client of this.clients()) client.notify(method, params);
    else if (this.isOpeningSession()) {
      this.early.push([method, params]);
      this.earlyBytes += sizeOf([method, params]);
      const message = "The agent sent more than 8 MB of updates for a session that it has not named.";
      if (this.earlyBytes > MAX_EARLY_BYTES) this.owner.onBroken(new Refusal("agent_exited", message));
    }
  }

  private async onRequest(method: string, params: Params, incoming: Incoming): Promise<unknown> {
    if (params.sessionId != null) {
      const slot = this.routes.get(params.sessionId);
      if (slot?.inbox) return slot.inbox.onRequest(slot, method, params, incoming.signal);
      throw new Refusal("session_not_found", "No open session has this id.");
    }
    // The policy judges these by their session, so leaving that out must not be a way round it.
    if (needsSession(method)) throw new Refusal("invalid_params", `${method} needs a sessionId.`);
    const requester = this.requesters.get(params.requestId);
    if (requester)
      return requester.client.request(method, { ...params, requestId: requester.id }, incoming.signal);
    const [client] = this.clients();
    if (client) return client.request(method, params, incoming.signal);
    throw new Refusal("client_unavailable", "No client is connected to answer this.");
  }

  /** All of them are connections of this worker's one user. */
  private clients(): Set<ClientPeer> {
    const waiting = [...this.requesters.values()].map(({ client }) => client).reverse();
    return new Set([...waiting, ...[...this.owner.slots].flatMap((slot) => slot.inbox?.clients ?? [])]);
  }

  private isOpeningSession(): boolean {
    return [...this.owner.slots].some((slot) => slot.session && slot.sessionId === undefined);
  }
}

function looksLikeMessage(text: string): boolean {
  return /^\s*\{\s*"/.test(text);
}
