import { ACP } from "../../client/methods.ts";
import { endsWithin } from "../async/waiting.ts";
import type { CallingSession } from "../egress/host-gate.ts";
import type { GitOrigin } from "../egress/origin.ts";
import type { Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params, type RequestId } from "../rpc/message.ts";
import type { RequestOptions } from "../rpc/peer.ts";
import type { BackgroundJobs } from "./background-jobs.ts";
import type { Worker } from "./worker.ts";

/** An extension that several agents share. They announce it in the `_meta` of their answer to `initialize`. */
const STEERING = "_session/steering";

/** A connection, as far as a worker needs it for messages that name no session. */
export interface ClientPeer {
  notify(method: string, params: Params): void;
  request(method: string, params: Params, signal: AbortSignal): Promise<unknown>;
}

/** The client's request that a request to the agent serves. */
export interface ClientRequestRef {
  client: ClientPeer;
  id: RequestId;
}

/** A session, as its worker and the pool see it. */
export interface BoundSession {
  /** The gateway's id for it. */
  readonly id: string;
  /** Undefined while it needs its worker. */
  readonly idleSince: number | undefined;
  /** A run that has a place in the pool is at work in it. */
  readonly isRun: boolean;
  readonly network: CallingSession;
  /** Present if it has a checkout. */
  readonly origin?: GitOrigin;
  readonly inbox: SessionInbox;
  onExit(): void;
  /** Gives up the slot. */
  hibernate(): void;
}

/** Where the router delivers all that an agent says about one session. */
export interface SessionInbox {
  readonly clients: ClientPeer[];
  onNotification(slot: Slot, method: string, params: Params): void;
  onRequest(slot: Slot, method: string, params: Params, signal: AbortSignal): Promise<unknown>;
  /** The agent said something that could not be relayed, so the turn is not whole. */
  onLoss(error: Refusal): void;
  trace(line: string): void;
}

export interface SlotRequest extends RequestOptions {
  requester?: ClientRequestRef;
}

/** A place on a worker: for one session or, with none, for a single request. */
export class Slot implements Disposable {
  /** The agent's id for the session. */
  sessionId?: string;
  /** Present from its first prompt on. */
  jobs?: BackgroundJobs;
  /** When its session last used it, or heard from the agent. */
  usedAt = Date.now();

  constructor(
    readonly worker: Worker,
    readonly session?: BoundSession,
  ) {}

  get inbox(): SessionInbox | undefined {
    return this.session?.inbox;
  }

  get agent(): Worker["agent"] {
    return this.worker.agent;
  }

  /** The agent's answer to `initialize`. */
  get initializeResult(): Params {
    return this.worker.initializeResult ?? {};
  }

  can(ability: Parameters<Worker["can"]>[0]): boolean {
    return this.worker.can(ability);
  }

  notify(method: string, params: Params): void {
    this.worker.router.notify(method, params);
  }

  request(method: string, params: Params, options: SlotRequest = {}): Promise<unknown> {
    const { router, scrubber } = this.worker;
    // A turn's error goes into the log, and an API's complaint about a key may quote it.
    return router.request(this, method, params, options).catch((error: unknown) => {
      throw scrubber.scrubError(error);
    });
  }

  async prompt(params: Params, requester: ClientRequestRef): Promise<unknown> {
    this.jobs ??= this.worker.watchJobs();
    this.jobs?.noteWork(false);
    const answer = await this.request(ACP.prompt, { ...params, sessionId: this.sessionId }, { requester });
    this.worker.observer.finishedTurn();
    return answer;
  }

  get canSteer(): boolean {
    return fieldsOf(fieldsOf(this.initializeResult._meta).steering).supported === true;
  }

  /** Adds to the running turn. `onTaken` runs before the agent's next update is handled. False if it declines. */
  steer(prompt: Params[], options: SlotRequest, onTaken: () => void): Promise<boolean> {
    // An agent whose turn has just ended would otherwise start one that the gateway knows nothing of.
    const params = {
      sessionId: this.sessionId,
      prompt,
      _meta: { steering: { idleBehavior: "promptRequired" } },
    };
    const isTaken = (answer: unknown) => fieldsOf(answer).outcome === "injected";
    const onResult = (answer: Params) => isTaken(answer) && onTaken();
    return this.request(STEERING, params, { ...options, onResult }).then(isTaken, () => false);
  }

  cancel(params: Params): void {
    const { sessions, egress } = this.worker;
    this.notify(ACP.cancel, { ...params, sessionId: this.sessionId });
    // A model call does not name its session. Where it may be a neighbour's, only the agent can end it.
    if (sessions.every((other) => other === this.session || other.idleSince !== undefined))
      egress?.model?.cancel();
  }

  /** A request that is part of starting up, which the agent must answer within `timeouts.start`. */
  async setUp(method: string, params: Params, options: SlotRequest = {}): Promise<unknown> {
    const answer = this.request(method, params, options);
    if (await endsWithin(answer, this.worker.startTimeout)) return answer;
    throw this.worker.giveUpOn(this, method);
  }

  /** From now on, what the agent says about this session id goes to this slot's session. */
  bind(sessionId: string): void {
    if (!this.worker.slots.has(this)) return;
    this.sessionId ??= sessionId;
    this.worker.router.route(sessionId, this);
  }

  isBound(sessionId: string): boolean {
    return this.worker.router.isRouted(sessionId, this);
  }

  /** Keeps these values out of the errors, traces and logs that quote the agent. */
  keepSecret(values: unknown): void {
    this.worker.scrubber.learn(values);
  }

  /** Reads nothing more from the agent, for any of its sessions, until then. */
  pauseUntil(done: Promise<void>): void {
    this.worker.process?.pauseUntil(done);
  }

  /** Notes a use that has ended, after which a waiting session may take the slot. */
  touch(): void {
    this.usedAt = Date.now();
    this.worker.observer.freed();
  }

  unbind(): void {
    this.worker.router.unroute(this);
    this.sessionId = undefined;
  }

  /** Stops the worker, and so fails all its sessions. */
  stopWorker(reason: Refusal): void {
    this.worker.onBroken(reason);
  }

  leave(): void {
    this.worker.vacate(this);
  }

  [Symbol.dispose](): void {
    this.leave();
  }
}
