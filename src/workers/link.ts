import { messageOf, Refusal } from "../rpc/errors.ts";
import { type Glimpse, glimpse, isTooDeep, tooDeep, tooLarge } from "../rpc/limits.ts";
import type { LineHandlers } from "../rpc/lines.ts";
import {
  errorText,
  isMessage,
  type Message,
  type Params,
  parseOrSkip,
  type RequestId,
} from "../rpc/message.ts";
import { type Incoming, Peer } from "../rpc/peer.ts";
import type { Caller, Listener, Seat, SeatRequest } from "./seat.ts";
import type { Wiretap } from "./wiretap.ts";

const MAX_EARLY_UPDATES = 10_000;
const SENDER = "The agent";

interface LinkOwner {
  readonly seats: ReadonlySet<Seat>;
  write(text: string): void;
  /** Text on stdout that is not JSON-RPC. */
  onStray(text: string): void;
  /** Something was lost and nobody can say whose, so no session on this worker is whole. */
  onBroken(error: Refusal): void;
}

/** The JSON-RPC conversation with one worker. It finds the session that each message is about. */
export class Link implements LineHandlers {
  private readonly peer: Peer;
  private readonly routes = new Map<unknown, Seat>();
  private readonly callers = new Map<unknown, Caller>();
  /** Updates that came before the answer that names their session. */
  private early: [method: string, params: Params][] = [];
  private sendingFor?: Seat;

  constructor(
    private readonly owner: LinkOwner,
    private readonly wiretap?: Wiretap,
  ) {
    this.peer = new Peer({
      send: (text) => this.send(text),
      request: (method, params, incoming) => this.onRequest(method, params, incoming),
      notification: (method, params) => this.onNotification(method, params),
    });
  }

  async request(
    seat: Seat,
    method: string,
    params: Params,
    { caller, ...options }: SeatRequest,
  ): Promise<unknown> {
    let sentId: RequestId | undefined;
    const onId = (id: RequestId) => {
      sentId = id;
      this.sendingFor = seat;
      if (caller) this.callers.set(id, caller);
    };
    try {
      return await this.peer.request(method, params, { ...options, onId });
    } finally {
      this.callers.delete(sentId);
    }
  }

  notify(method: string, params: Params): void {
    this.peer.notify(method, params);
  }

  route(sessionId: string, seat: Seat): void {
    // An agent that gives two sessions one id must not take over the first one's updates.
    if (this.routes.has(sessionId)) return;
    this.routes.set(sessionId, seat);
    const held = this.early;
    this.early = [];
    for (const [method, params] of held) this.onNotification(method, params);
  }

  isRouted(sessionId: string, seat: Seat): boolean {
    return this.routes.get(sessionId) === seat;
  }

  unroute(seat: Seat): void {
    for (const [sessionId, routed] of this.routes) if (routed === seat) this.routes.delete(sessionId);
  }

  close(reason: Refusal): void {
    this.peer.close(reason);
  }

  line(text: string): void {
    const isDeep = isTooDeep(text);
    const message = isDeep ? undefined : parseOrSkip(text);
    if (isMessage(message)) this.receive(message, text);
    else if (isDeep && looksLikeMessage(text)) this.refuse(glimpse(text), tooDeep(SENDER));
    else this.owner.onStray(text);
  }

  oversize(head: string, tail: string): void {
    if (looksLikeMessage(head)) this.refuse(glimpse(head, tail), tooLarge(SENDER));
    else this.owner.onStray(head);
  }

  private receive(message: Message, text: string): void {
    try {
      this.wiretap?.see("from-agent", text, (id) => this.routes.get(id));
      this.peer.receive(message);
    } catch (error) {
      // Thrown on, it would end the gateway and every other session with it.
      const cause = `The gateway could not handle a message from the agent (${messageOf(error)}). Try again.`;
      this.owner.onBroken(new Refusal("internal_error", cause));
    }
  }

  private send(text: string): void {
    this.wiretap?.see("to-agent", text, (id) => this.sendingFor ?? this.routes.get(id));
    this.sendingFor = undefined;
    this.owner.write(text);
  }

  private refuse({ id, method, sessionId }: Glimpse, error: Refusal): void {
    const tenant = this.routes.get(sessionId)?.tenant;
    if (id !== undefined && method !== undefined) this.send(errorText(id, error));
    else if (id !== undefined) this.peer.fail(id, error);
    else if (tenant) tenant.onLoss(error);
    else this.owner.onBroken(error);
  }

  private onNotification(method: string, params: Params): void {
    const seat = this.routes.get(params.sessionId);
    if (seat) seat.tenant?.onNotification(method, params);
    else if (params.sessionId == null)
      for (const listener of this.listeners()) listener.notify(method, params);
    else if (this.isOpeningSession() && this.early.push([method, params]) > MAX_EARLY_UPDATES) {
      const message = `The agent sent more than ${MAX_EARLY_UPDATES} updates for a session that it has not named.`;
      this.owner.onBroken(new Refusal("agent_exited", message));
    }
  }

  private async onRequest(method: string, params: Params, incoming: Incoming): Promise<unknown> {
    if (params.sessionId != null) {
      const tenant = this.routes.get(params.sessionId)?.tenant;
      if (tenant) return tenant.onRequest(method, params, incoming);
      throw new Refusal("session_not_found", "No open session has this id.");
    }
    // The policy judges these by their session, so leaving that out must not be a way round it.
    if (/^(fs|terminal|session|_gateway)\//.test(method)) {
      throw new Refusal("invalid_params", `${method} needs a sessionId.`);
    }
    const caller = this.callers.get(params.requestId);
    if (caller) return caller.client.request(method, { ...params, requestId: caller.id }, incoming.signal);
    const [listener] = this.listeners();
    if (listener) return listener.request(method, params, incoming.signal);
    throw new Refusal("client_unavailable", "No client is connected to answer this.");
  }

  /** All of them are connections of this worker's one user. */
  private listeners(): Set<Listener> {
    const waiting = [...this.callers.values()].map(({ client }) => client).reverse();
    return new Set([...waiting, ...[...this.owner.seats].flatMap((seat) => seat.tenant?.listeners ?? [])]);
  }

  private isOpeningSession(): boolean {
    return [...this.owner.seats].some((seat) => seat.tenant && seat.sessionId === undefined);
  }
}

function looksLikeMessage(text: string): boolean {
  return /^\s*\{\s*"/.test(text);
}
