import type { Logger } from "pino";
import type { SessionGate } from "../policy/session-gate.ts";
import { Refusal } from "../rpc/errors.ts";
import { GATEWAY_METHODS, gatewayMetaOf, type Params } from "../rpc/message.ts";
import type { Services } from "../services.ts";
import type { SessionDetails, SessionRecord } from "../store/sessions.ts";
import type { Pools } from "../workers/pools.ts";
import type { Call, Client } from "./client.ts";
import { noticeEntry } from "./entries.ts";
import { SessionLog } from "./log.ts";
import { Questions, REQUEST_PERMISSION } from "./questions.ts";
import { busy, claimLost, repeatedPrompt, shuttingDown } from "./refusals.ts";
import { Residence } from "./residence.ts";
import type { Setup } from "./setup.ts";
import { type Prompt, Turn } from "./turn.ts";
import { Updates } from "./updates.ts";
import type { LogWriter } from "./writer.ts";

const REMEMBERED_PROMPTS = 16;

/** One conversation, while it is in memory. It ties together the parts that each do one job for it. */
export class Session {
  readonly log = new SessionLog(this);
  readonly residence = new Residence(this);
  readonly questions = new Questions(this);
  readonly updates = new Updates(this);
  turn?: Turn;
  /** The connection that sent the latest prompt. A reference would keep a closed one in memory. */
  prompter?: Client["uid"];
  openedAt = Date.now();
  private madeGate?: SessionGate;
  private madeLogger?: Logger;

  constructor(
    readonly record: SessionRecord,
    /** Outlives this object, which is dropped from memory when nobody uses it. */
    public secret: Setup["secret"],
    readonly services: Services,
    readonly pools: Pools,
  ) {}

  get id(): string {
    return this.record.id;
  }

  get details(): SessionDetails {
    return this.record.details;
  }

  /** Present while this gateway holds the claim to write the log. */
  get writer(): LogWriter | undefined {
    return this.log.writer;
  }

  get logger(): Logger {
    this.madeLogger ??= this.services.logger.child({
      user: this.record.owner,
      session: this.id,
      agent: this.record.agent,
    });
    return this.madeLogger;
  }

  get gate(): SessionGate {
    if (this.madeGate) return this.madeGate;
    const { id, agent, cwd, owner } = this.record;
    this.madeGate = this.services.gate.forSession({
      user: () => {
        const user = this.services.users.find(owner);
        if (user) return user;
        throw new Refusal("policy_denied", "The operator has removed this session's user.");
      },
      ...{ agent, sessionId: id, cwd, remembered: this.details.remembered },
      remember: (key) => {
        this.details.remembered.push(key);
        this.writer?.saveRecord();
      },
    });
    // This is how it learns which config options are modes.
    this.madeGate.hideModes(this.details.offer);
    return this.madeGate;
  }

  /** The record has been read afresh, and the gate was made from the old one. */
  resetGate(): void {
    this.madeGate = undefined;
  }

  /** The turn exists from this call on, so a cancel that comes next finds it. */
  startTurn(call: Call, params: Prompt): Turn {
    if (this.services.draining) throw shuttingDown();
    if (this.turn) throw busy();
    const { promptId } = gatewayMetaOf(params);
    if (this.details.promptIds?.includes(promptId)) throw repeatedPrompt();
    this.gate.checkClientMessage("session/prompt", params);
    if (this.prompter !== call.client.uid) this.residence.suit(call.client);
    this.prompter = call.client.uid;
    this.turn = new Turn(this, call, params);
    return this.turn;
  }

  /** A prompt on a lost socket can arrive after the copy that its client sent again. */
  rememberPrompt(promptId: unknown): void {
    this.details.promptIds = [...(this.details.promptIds ?? []), promptId].slice(-REMEMBERED_PROMPTS);
    this.writer?.saveRecord();
  }

  onTurnEnd(): void {
    this.turn = undefined;
    this.questions.cancelForPeople();
    this.madeGate?.endTurn();
    this.residence.touch();
  }

  /** Cancels the turn, on whichever node it runs. `params` may name a child of this session. */
  async cancel(params: Params = { sessionId: this.id }): Promise<void> {
    if (!this.writer)
      this.services.cluster?.announce({ type: "cancel", sessionId: String(params.sessionId) });
    this.cancelHere(params);
  }

  cancelHere(params: Params): void {
    const isOwn = params.sessionId === this.id;
    if (isOwn && this.turn) this.turn.cancel(undefined, params);
    else {
      // A child, or work that goes on between turns.
      if (isOwn && this.writer) this.questions.cancelForPeople();
      const { seat } = this.residence;
      const sessionId = seat && this.residence.agentsId(seat, String(params.sessionId));
      if (sessionId !== undefined) seat?.worker.link.notify("session/cancel", { ...params, sessionId });
    }
  }

  /** Ends any turn and gives up the worker, on whichever node they are. The log stays. */
  async close(): Promise<void> {
    do {
      this.turn?.cancel();
      await this.turn?.ended;
      if (this.services.cluster) await this.log.claim("cancel");
      await this.residence.restored();
    } while (this.turn);
    this.residence.hibernate();
  }

  /** A request from the agent, put through the policy and then to a client. */
  async agentRequest(method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    if (method.startsWith(GATEWAY_METHODS))
      throw new Refusal("method_not_found", `${method} is the gateway's own.`);
    this.turn?.noteActivity(false);
    const ask = async (asked: string, question: Params) => {
      // A question must not overtake the updates that came before it.
      await this.writer?.flushed();
      return this.questions.ask(asked, question, signal);
    };
    return this.gate.agentRequest(method, params, {
      hidden: this.turn?.hidesAgent ?? false,
      forward: async (question) => (await ask(method, question)).response,
      ask: (question) =>
        ask(REQUEST_PERMISSION, question).catch(() => ({ response: undefined, by: this.record.owner })),
      record: async (decision) => {
        if (!this.writer) throw claimLost();
        this.writer.add(noticeEntry("permission_decided", { sessionId: this.id, ...decision }));
        await this.writer.flushed();
      },
    });
  }

  setOffer(offer: Params): void {
    if (offer === this.details.offer) return;
    this.details.offer = offer;
    this.writer?.saveRecord();
  }

  setMemory(memory: SessionDetails["memory"]): void {
    this.details.memory = memory;
    this.writer?.saveRecord();
  }

  sweep(now: number): void {
    this.turn?.sweep(now);
    this.questions.sweep(now);
    this.residence.sweep(now);
    this.log.sweep();
  }
}
