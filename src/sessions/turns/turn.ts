import { GATEWAY } from "../../../client/methods.ts";
import type { Usage } from "../../../client/usage.ts";
import { durationText } from "../../../client/wording.ts";
import { Deferred, endsWithin, onAbort, unlessAborted } from "../../async/waiting.ts";
import { isRefusal, type Outcome, Refusal, type RpcError, reasonOf, toRpcError } from "../../rpc/errors.ts";
import {
  fieldsOf,
  gatewayMetaOf,
  type Params,
  stringOf,
  withGatewayMeta,
  withoutGatewayMeta,
} from "../../rpc/message.ts";
import type { TurnRow } from "../../store/tables/log.ts";
import type { Slot } from "../../workers/slot.ts";
import type { Preface } from "../binding/house-rules.ts";
import { type ClientRequest, originOf } from "../client.ts";
import { logFields, type SessionContext, type Spans } from "../context.ts";
import { hiddenIf, noticeEntry, promptEntry } from "../log/entries.ts";
import { transcript } from "../log/transcript.ts";
import type { LogWriter } from "../log/writer.ts";
import type { Session } from "../session.ts";
import { titleFrom } from "./title.ts";
import { TurnUsage } from "./turn-usage.ts";
import { isSlashCommand, unsentPrompts } from "./unsent.ts";

/** An agent can answer the turn a moment before it says that it took a steering prompt. */
const STEERING_GRACE = 10_000;
/** A turn that ends in one of these may have lost its prompt on the way, though that was sent. */
const LOSES_PROMPT = new Set<unknown>(["agent_exited", "turn_interrupted"]);

export type Prompt = Params & { prompt: Params[] };

type TurnState =
  | { type: "waiting" }
  | { type: "running"; slot: Slot }
  /** With no `slot`, the prompt never reached the agent. */
  | { type: "cancelling"; slot?: Slot; since: number; error?: RpcError }
  /** The agent is done, and the checkpoint of its files is being taken. */
  | { type: "saving" };

type Part = "record" | "log" | "details" | "binding" | "questions" | "inbox" | "queue" | "checkout" | "audit";
type TurnContext = Pick<SessionContext, "config" | "store" | "meter" | "telemetry" | "logger" | "events">;
/** The blocks that the agent is sent, and what the gateway has put before the user's. */
type Composed = {
  prompt: Params[];
  notes?: string[];
  preface?: Preface;
  isRebuilt: boolean;
  tellsUnsent: boolean;
};

/** One prompt and its answer. All that knows where a turn starts and ends is in this file. */
export class Turn {
  /** Resolves when the turn's end is in the log, or cannot be. */
  readonly ended: Promise<Outcome>;
  /** Resolves when its prompt has been added to the log. */
  readonly logged: Promise<void>;
  readonly hidden: unknown;
  readonly hidesAgent: boolean;
  readonly spans?: Spans;
  /** Present from its start in the log. */
  metering?: TurnUsage;
  private usage?: Usage;
  private state: TurnState = { type: "waiting" };
  private readonly stop = new AbortController();
  private readonly interruption = new Deferred<Outcome>();
  private readonly logging = new Deferred();
  private steering?: Promise<unknown>;
  private isSteered = false;
  private readonly endOfSteering = new AbortController();
  /** Present once the prompt has been sent. */
  private sent?: Pick<Composed, "tellsUnsent">;
  private readonly startedAt = performance.now();
  private firstTokenMs?: number;
  private lastActivity = Date.now();

  constructor(
    private readonly session: Pick<Session, Part>,
    private readonly context: TurnContext,
    private readonly request: ClientRequest,
    private readonly params: Prompt,
    private readonly onEnd: () => void,
  ) {
    this.hidden = gatewayMetaOf(params).hidden;
    this.hidesAgent = this.hidden === "assistant" || this.hidden === "turn";
    this.spans = context.telemetry?.startTurn(session.record, fieldsOf(params._meta));
    // Only a cancel ends the turn: it goes on when its client leaves.
    onAbort(request.signal, (reason) => isRefusal(reason, "request_cancelled") && this.cancel());
    this.logged = this.logging.promise;
    this.ended = this.run();
  }

  /** The phases of a turn, in order. The methods below follow that order. */
  private async run(): Promise<Outcome> {
    const { log, checkout, binding } = this.session;
    let outcome: Outcome;
    try {
      // 1. This node claims the log, so that no other node can write to the session.
      const writer = await log.claim();
      // 2. The start of the turn and the user's prompt are logged, and the meter starts to count.
      const row = this.logStart(writer);
      this.metering = new TurnUsage(this.session, this.context.meter, (error) => this.cancel(error));
      const ending = await this.unlessStopped(async (request) => {
        // 3. A checkout gets a checkpoint, since the user may have changed files after the last turn.
        if (checkout) await checkout.beforeTurn(row.turn);
        // 4. The session gets a worker from the pool, and is restored there if it was hibernated.
        return binding.use(request, async (slot) => {
          // 5. Whatever the agent has yet to be told is put before the user's prompt.
          const composed = await this.compose(row);
          // 6. The prompt is sent. Until the agent answers it, all that it says goes to the session's inbox.
          return this.send(slot, writer, composed);
        });
      });
      if (this.steering && !(await endsWithin(this.steering, STEERING_GRACE))) this.endOfSteering.abort();
      // 7. The meter counts what the turn used, however it ended.
      this.usage = await this.metering.end();
      // 8. A checkout gets a second checkpoint, so that the turn can be reviewed and undone.
      if (checkout) await this.checkpointEnd(row);
      // 9. The end of the turn is logged, and committed before its client is answered.
      outcome = await this.logEnd(writer, row, this.metering.checked(ending));
    } catch (error) {
      outcome = failureOf(error);
    }
    // 10. The session is freed for its next prompt, and the turn is reported to the operator's tools.
    this.onEnd();
    this.report(outcome);
    this.spans?.end(outcome, this.metering?.tokens);
    return outcome;
  }

  private logStart(writer: LogWriter): TurnRow {
    const { record, details } = this.session;
    const { client, id } = this.request;
    const { hidden, params } = this;
    const { promptId } = gatewayMetaOf(params);
    if (!hidesUser(hidden))
      record.title ??= titleFrom(stringOf(params.prompt.find(({ type }) => type === "text")?.text ?? ""));
    const row = writer.startTurn(originOf(client, id), { promptId, hidden });
    for (const block of params.prompt)
      writer.add(hiddenIf(hidesUser(hidden), promptEntry(client.uid, record.id, block)));
    if (promptId !== undefined) details.addPromptId(promptId);
    const entry = { event: "hidden_prompt", decision: "allow", by: client.user.name, rule: "" } as const;
    if (hidden) this.session.audit({ ...entry, subject: { hidden, turn: row.turn } });
    this.logging.resolve();
    return row;
  }

  /** Gives the outcome of the phases that a cancel or an interruption can cut short. Never rejects. */
  private unlessStopped(phases: (request: ClientRequest) => Promise<Params>): Promise<Outcome> {
    const finish = (own: Outcome) =>
      this.state.type === "cancelling" && this.state.error ? failureOf(this.state.error) : own;
    const ending = phases({ ...this.request, signal: this.stop.signal }).then(
      (result) => finish({ result }),
      (error: unknown) =>
        finish(this.isCancelled ? { result: { stopReason: "cancelled" } } : failureOf(error)),
    );
    return Promise.race([ending, this.interruption.promise]);
  }

  private async compose({ firstSeq }: TurnRow): Promise<Composed> {
    const { record, details, binding } = this.session;
    const prompt = [...this.params.prompt];
    const isCommand = isSlashCommand(prompt);
    const [notes, preface] = isCommand ? [] : [record.details.notes, binding.preface];
    const isRebuilt = details.memory.isLost;
    const putFirst = (text: string) => prompt.unshift({ type: "text", text });
    if (notes) putFirst(`${notes.join("\n")}\n\n`);
    const { log } = this.context.store;
    // A transcript has the prompts that were not sent too.
    const tellsUnsent = record.details.unsentTurns !== undefined && (isRebuilt || !isCommand);
    if (isRebuilt) putFirst(await transcript(log, record.key, firstSeq - 1));
    else if (tellsUnsent) prompt.unshift(...(await unsentPrompts(log, record, this.params.prompt)));
    if (preface) putFirst(preface.text);
    return { prompt, notes, preface, isRebuilt, tellsUnsent };
  }

  private async send(slot: Slot, writer: LogWriter, composed: Composed) {
    const { prompt, notes, preface, isRebuilt, tellsUnsent } = composed;
    const { record, details, queue } = this.session;
    this.stop.signal.throwIfAborted();
    if (isRebuilt) writer.add(noticeEntry(GATEWAY.contextRebuilt, { sessionId: record.id }));
    const takeBack = details.memory.prompted();
    // The log has the prompt before the agent does, so that a crash cannot hide that it was sent.
    await unlessAborted(writer.flushed(), this.stop.signal).catch((error: unknown) => {
      takeBack();
      throw error;
    });
    if (notes) details.clearNotes();
    if (preface) details.memory.instructed(preface.digest);
    this.state = { type: "running", slot };
    this.lastActivity = Date.now();
    this.sent = { tellsUnsent };
    queue.wake();
    const params = { ...withoutGatewayMeta(this.params), prompt };
    const answer = await slot.prompt(this.spans?.handOver(params) ?? params, this.request);
    const result = withoutGatewayMeta(fieldsOf(answer));
    this.metering?.noteAnswer(result);
    return isRebuilt ? withGatewayMeta(result, { contextRebuilt: true }) : result;
  }

  private async checkpointEnd({ turn }: TurnRow): Promise<void> {
    this.state = { type: "saving" };
    await Promise.race([this.session.checkout?.afterTurn(turn), this.interruption.promise]);
  }

  private async logEnd(writer: LogWriter, row: TurnRow, ending: Outcome): Promise<Outcome> {
    const outcome = withUsage(ending, this.usage);
    const isLost =
      this.firstTokenMs === undefined && ending.error && LOSES_PROMPT.has(reasonOf(ending.error));
    const mayLoseSteering = this.isSteered && (ending.error || ending.result?.stopReason === "cancelled");
    if (!this.sent || isLost || mayLoseSteering) this.session.details.addUnsentTurn(row.turn);
    else if (this.sent.tellsUnsent) this.session.details.clearUnsentTurns();
    this.session.inbox.flushTags();
    writer.endTurn(row, outcome, { promptId: gatewayMetaOf(this.params).promptId, usage: this.usage });
    await writer.flushed();
    return outcome;
  }

  private report({ result, error }: Outcome): void {
    const { record } = this.session;
    const { logger, events } = this.context;
    const durationMs = Math.round(performance.now() - this.startedAt);
    const outcome = stringOf(error ? reasonOf(error) : (result?.stopReason ?? "unknown")).slice(0, 40);
    const { usage, firstTokenMs } = this;
    const ending = error ? { error: outcome } : { stopReason: outcome };
    const connection = this.request.client.uid;
    logger.info({ connection, ...logFields(record), durationMs, ...ending, usage }, "turn ended");
    events.emit("turn", { agent: record.agent, outcome, durationMs, firstTokenMs });
  }

  get isCancelled(): boolean {
    return this.state.type === "cancelling";
  }

  get canSteer(): boolean {
    return this.state.type === "running" && this.state.slot.canSteer && !this.hidesAgent;
  }

  /** Offers the agent another prompt for this turn, and logs it there if the agent takes it. Never rejects. */
  async steer({ client, id }: ClientRequest, params: Prompt): Promise<boolean> {
    if (this.state.type !== "running") return false;
    const { record, log, details, inbox } = this.session;
    const { promptId } = gatewayMetaOf(params);
    const notice = { sessionId: record.id, turn: record.turns, at: Date.now(), promptId };
    const isTaken = this.state.slot.steer(
      params.prompt,
      { requester: this.request, signal: this.endOfSteering.signal },
      () => {
        this.isSteered = true;
        inbox.flushTags();
        log.writer?.add(noticeEntry(GATEWAY.steered, notice));
        for (const block of params.prompt) log.writer?.add(promptEntry(client.uid, record.id, block));
        details.addPromptId(promptId);
        details.addSteering(originOf(client, id), notice.turn);
      },
    );
    this.steering = Promise.all([this.steering, isTaken]);
    return isTaken;
  }

  /** A tool call or a request is output too: what follows it may have waited for a person. */
  noteActivity(isOutput: boolean): void {
    this.lastActivity = Date.now();
    if (isOutput) this.firstTokenMs ??= performance.now() - this.startedAt;
  }

  /** With an error, the turn ends in that error whatever the agent then says. */
  cancel(error?: RpcError, params: Params = {}): void {
    if (this.state.type === "cancelling" || this.state.type === "saving") return;
    const slot = this.state.type === "running" ? this.state.slot : undefined;
    this.state = { type: "cancelling", slot, since: Date.now(), error };
    if (slot) slot.cancel(params);
    else this.stop.abort(new Refusal("request_cancelled", "The turn was cancelled."));
    this.session.questions.cancelForPeople();
  }

  /** Ends the turn now, without waiting for the agent. */
  interrupt(error: RpcError): void {
    this.cancel(error);
    this.interruption.resolve(failureOf(error));
  }

  sweep(now: number): void {
    const { questions } = this.session;
    const { stall, cancel } = this.context.config.timeouts;
    const { state } = this;
    if (state.type === "cancelling" && now - state.since >= cancel) {
      const message = "The agent ignored a cancel and was stopped. Send the next prompt to go on.";
      state.slot?.stopWorker(new Refusal("agent_exited", message));
    } else if (state.type === "running" && now - this.lastActivity >= stall && !questions.awaitsPerson) {
      const message = `The agent did nothing for ${durationText(stall)}, so the turn was cancelled. Try again, or raise timeouts.stall.`;
      this.cancel(new Refusal("agent_stalled", message));
    }
  }
}

export function hidesUser(hidden: unknown): boolean {
  return hidden === "user" || hidden === "turn";
}

function withUsage(outcome: Outcome, usage?: Usage): Outcome {
  const { result } = outcome;
  return result && usage ? { result: withGatewayMeta(result, { ...gatewayMetaOf(result), usage }) } : outcome;
}

function failureOf(error: unknown): Outcome {
  return { error: toRpcError(error).toJSON() };
}
