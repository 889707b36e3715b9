import type { Refusal } from "../rpc/errors.ts";
import type { Params, RequestId } from "../rpc/message.ts";
import type { Incoming, RequestOptions } from "../rpc/peer.ts";
import { endsWithin } from "../rpc/waiting.ts";
import type { Worker } from "./worker.ts";

/** A connection, as far as a worker needs it for messages that name no session. */
export interface Listener {
  notify(method: string, params: Params): void;
  request(method: string, params: Params, signal: AbortSignal): Promise<unknown>;
}

/** The client's request that a request to the agent serves. */
export interface Caller {
  client: Listener;
  id: RequestId;
}

/** A session, as its worker and the pool see it. */
export interface Tenant {
  /** Undefined while it needs its worker. */
  readonly idleSince: number | undefined;
  readonly listeners: Listener[];
  onNotification(method: string, params: Params): void;
  onRequest(method: string, params: Params, incoming: Incoming): Promise<unknown>;
  /** The agent said something that could not be relayed, so the turn is not whole. */
  onLoss(error: Refusal): void;
  onExit(): void;
  /** Gives up the seat. */
  hibernate(): void;
  trace(line: string): void;
}

export interface SeatRequest extends RequestOptions {
  caller?: Caller;
}

/** A claim on a worker: a place for one session or, with no tenant, a visit for a single call. */
export class Seat {
  /** The agent's id for the session. */
  sessionId?: string;

  constructor(
    readonly worker: Worker,
    readonly tenant?: Tenant,
  ) {}

  request(method: string, params: Params, options: SeatRequest = {}): Promise<unknown> {
    const { link, scrubber } = this.worker;
    // A turn's error goes into the log, and an API's complaint about a key may quote it.
    return link.request(this, method, params, options).catch((error: unknown) => {
      throw scrubber.scrubError(error);
    });
  }

  /** A request that is part of starting up, which the agent must answer within `timeouts.start`. */
  async setUp(method: string, params: Params, options: SeatRequest = {}): Promise<unknown> {
    const answer = this.request(method, params, options);
    if (await endsWithin(answer, this.worker.startTimeout)) return answer;
    throw this.worker.giveUpOn(this, method);
  }

  /** From now on, what the agent says about this session id goes to the tenant. */
  bind(sessionId: string): void {
    if (!this.worker.seats.has(this)) return;
    this.sessionId ??= sessionId;
    this.worker.link.route(sessionId, this);
  }

  leave(): void {
    this.worker.vacate(this);
  }
}
