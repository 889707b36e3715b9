import type { Logger } from "pino";
import type { SessionGate } from "../policy/session-gate.ts";
import { Refusal, type RpcError } from "../rpc/errors.ts";
import { GATEWAY_METHODS, type Params } from "../rpc/message.ts";
import { ignore } from "../rpc/waiting.ts";
import type { Services } from "../services.ts";
import type { SessionDetails, SessionRecord } from "../store/sessions.ts";
import type { Pools } from "../workers/pools.ts";
import type { Call, Client, Reader } from "./client.ts";
import { noticeEntry } from "./entries.ts";
import { Questions, REQUEST_PERMISSION } from "./questions.ts";
import { Residence } from "./residence.ts";
import type { Setup } from "./setup.ts";
import { interrupted, logTurnEnd, type Prompt, Turn } from "./turn.ts";
import { Updates } from "./updates.ts";
import { claimLost, LogWriter } from "./writer.ts";

/** One conversation, while it is in memory. It ties together the parts that each do one job for it. */
export class Session {
  /** The attached connections, oldest first. */
  readonly readers = new Set<Reader>();
  readonly residence = new Residence(this);
  readonly questions = new Questions(this);
  readonly updates = new Updates(this);
  /** Present while this gateway holds the claim to write the log. */
  writer?: LogWriter;
  turn?: Turn;
  /** The connection that sent the latest prompt. */
  prompter?: Client;
  openedAt = Date.now();
  private claiming?: Promise<LogWriter>;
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

  get logger(): Logger {
    this.madeLogger ??= this.services.logger.child({
      user: this.record.owner,
      session: this.id,
      agent: this.record.agent,
    });
    return this.madeLogger;
  }

  get gate(): SessionGate {
    const { id, agent, cwd, owner } = this.record;
    this.madeGate ??= this.services.gate.forSession({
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
    return this.madeGate;
  }

  /** Makes this gateway the log's writer. A turn that the last writer left open is closed first. */
  claim(): Promise<LogWriter> {
    this.claiming ??= this.takeOver().catch((error: unknown) => {
      this.claiming = undefined;
      throw error;
    });
    return this.claiming;
  }

  /** The turn exists from this call on, so a cancel that comes next finds it. */
  startTurn(call: Call, params: Prompt): Turn {
    if (this.services.draining) {
      throw new Refusal("shutting_down", "The gateway is shutting down. Send the prompt again in a moment.");
    }
    if (this.turn) throw busy();
    this.gate.checkClientMessage("session/prompt", params);
    if (this.prompter !== call.client) this.residence.suit(call.client);
    this.prompter = call.client;
    this.turn = new Turn(this, call, params);
    return this.turn;
  }

  onTurnEnd(): void {
    this.turn = undefined;
    this.questions.cancelForPeople();
    this.madeGate?.endTurn();
    this.residence.touch();
  }

  /** Cancels the turn, if one is running. */
  async cancel(): Promise<void> {
    this.turn?.cancel();
  }

  /** Ends any turn and gives up the worker. The log stays. */
  async close(): Promise<void> {
    this.turn?.cancel();
    await this.turn?.ended;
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

  /** The log has grown. */
  committed(head: number, entries?: string[]): void {
    if (head <= this.record.head) return;
    this.record.head = head;
    for (const reader of this.readers) reader.advance(head, entries);
  }

  /** The claim is gone. The agent is let go too, since what it says could not be kept. */
  failed(error: RpcError): void {
    this.logger.warn({ reason: error.message }, "the session's log cannot be written");
    this.writer = undefined;
    this.claiming = undefined;
    this.turn?.interrupt(error);
    this.residence.hibernate();
  }

  sweep(now: number): void {
    this.turn?.sweep(now);
    this.questions.sweep(now);
    this.residence.sweep(now);
    // A turn whose end could not be written is closed as soon as the database allows.
    if (this.record.state === "running" && !this.turn) this.claim().catch(ignore);
  }

  private async takeOver(): Promise<LogWriter> {
    const { store } = this.services;
    const stored = await store.sessions.claim(this.id);
    if (!stored) throw sessionNotFound();
    this.committed(stored.head);
    Object.assign(this.record, stored);
    this.madeGate = undefined;
    const writer = new LogWriter(store.log, this.record, this);
    const [open] = stored.state === "running" ? await store.log.turns(stored.key, stored.turns) : [];
    this.writer = writer;
    if (open) {
      logTurnEnd(this, writer, open, { error: interrupted().toJSON() });
      await writer.flushed();
    }
    return writer;
  }
}

export function busy(): Refusal {
  return new Refusal(
    "session_busy",
    "A turn is running in this session. Wait for its end, or send session/cancel.",
  );
}

/** Another user's session looks exactly like one that does not exist. */
export function sessionNotFound(): Refusal {
  return new Refusal("session_not_found", "You have no session with this id. Find yours with session/list.");
}
