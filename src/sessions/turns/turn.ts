import type { PromptResponse } from "@agentclientprotocol/sdk/unstable";
import { GATEWAY } from "../../../client/methods.ts";
import type { Usage } from "../../../client/usage.ts";
import { Deferred, unlessAborted } from "../../async/waiting.ts";
import { auditRecordOf } from "../../audit.ts";
import type { Checkout } from "../../checkouts/checkout.ts";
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
import type { Binding } from "../binding/binding.ts";
import { type ClientRequest, originOf } from "../client.ts";
import { logFields, type SessionContext, type Spans } from "../context.ts";
import { hiddenIf, noticeEntry, promptEntry } from "../log/entries.ts";
import type { SessionLog } from "../log/log.ts";
import { transcript } from "../log/transcript.ts";
import type { LogWriter } from "../log/writer.ts";
import type { Questions } from "../questions.ts";
import { titleFrom } from "./title.ts";
import { TurnUsage } from "./turn-usage.ts";
import type { Updates } from "./updates.ts";

/** A prompt on a lost socket can arrive after the copy that its client sent again, so their ids are kept. */
const REMEMBERED_PROMPTS = 16;

export type Prompt = Params & { prompt: Params[] };

type TurnState =
  | { type: "waiting" }
  | { type: "running"; slot: Slot }
  /** With no `slot`, the prompt never reached the agent. */
  | { type: "cancelling"; slot?: Slot; since: number; error?: RpcError }
  /** The agent is done, and the checkpoint of its files is being taken. */
  | { type: "saving" };

interface SessionParts {
  log: SessionLog;
  binding: Pick<Binding, "use" | "preface">;
  questions: Pick<Questions, "cancelForPeople" | "awaitsPerson">;
  updates: Pick<Updates, "flushTags">;
  checkout?: Pick<Checkout, "beforeTurn" | "afterTurn">;
  context: SessionContext;
}

/** One prompt and its answer. All that knows where a turn starts and ends is in this file. */
export class Turn {
  /** Resolves when the turn's end is in the log, or cannot be. */
  readonly ended: Promise<Outcome>;
  readonly hidden: unknown;
  readonly hidesAgent: boolean;
  readonly spans?: Spans;
  /** Present once it has ended, if anything was counted. */
  usage?: Usage;
  /** Present from its start in the log. */
  metering?: TurnUsage;
  private state: TurnState = { type: "waiting" };
  private readonly stop = new AbortController();
  private readonly interruption = new Deferred<Outcome>();
  private readonly startedAt = performance.now();
  private firstTokenMs?: number;
  private lastActivity = Date.now();

  constructor(
    private readonly session: SessionParts,
    private readonly request: ClientRequest,
    private readonly params: Prompt,
    onEnd: () => void,
  ) {
    this.hidden = gatewayMetaOf(params).hidden;
    this.hidesAgent = this.hidden === "assistant" || this.hidden === "turn";
    this.spans = session.context.telemetry?.startTurn(session.log.record, fieldsOf(params._meta));
    // Only a cancel ends the turn: it goes on when its client leaves.
    const { signal } = request;
    signal.addEventListener("abort", () => isRefusal(signal.reason, "request_cancelled") && this.cancel());
    this.ended = this.run()
      .catch(failureOf)
      .then((outcome) => {
        onEnd();
        this.report(outcome);
        this.spans?.end(outcome, this.metering?.tokens);
        return outcome;
      });
  }

  get isCancelled(): boolean {
    return this.state.type === "cancelling";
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
    const { stall, cancel } = this.session.context.config.timeouts;
    const { state } = this;
    if (state.type === "cancelling" && now - state.since >= cancel) {
      const message = "The agent ignored a cancel and was stopped. Send the next prompt to go on.";
      state.slot?.worker.onBroken(new Refusal("agent_exited", message));
    } else if (
      state.type === "running" &&
      now - this.lastActivity >= stall &&
      !this.session.questions.awaitsPerson
    ) {
      const message = `The agent did nothing for ${stall / 1000} s, so the turn was cancelled. Try again, or raise timeouts.stall.`;
      this.cancel(new Refusal("agent_stalled", message));
    }
  }

  private async run(): Promise<Outcome> {
    const writer = await this.session.log.claim();
    const row = this.logStart(writer);
    this.metering = new TurnUsage(this.session.log, this.session.context.meter, (error) =>
      this.cancel(error),
    );
    const ending = await Promise.race([this.converse(writer, row), this.interruption.promise]);
    this.usage = await this.metering.end();
    if (this.session.checkout) {
      this.state = { type: "saving" };
      await Promise.race([this.session.checkout.afterTurn(row.turn), this.interruption.promise]);
    }
    const outcome = withUsage(this.metering.checked(ending), this.usage);
    this.session.updates.flushTags();
    writer.endTurn(row, outcome, { promptId: gatewayMetaOf(this.params).promptId, usage: this.usage });
    await writer.flushed();
    return outcome;
  }

  private logStart(writer: LogWriter): TurnRow {
    const { log, context } = this.session;
    const { record } = log;
    const { client, id } = this.request;
    const { hidden, params } = this;
    const { promptId } = gatewayMetaOf(params);
    const hidesUser = hidden === "user" || hidden === "turn";
    if (!hidesUser)
      record.title ??= titleFrom(stringOf(params.prompt.find(({ type }) => type === "text")?.text ?? ""));
    const row = writer.startTurn(originOf(client, id), { promptId, hidden });
    for (const block of params.prompt)
      writer.add(hiddenIf(hidesUser, promptEntry(client.uid, record.id, block)));
    if (promptId !== undefined) {
      log.saveDetails({
        promptIds: [...(record.details.promptIds ?? []), promptId].slice(-REMEMBERED_PROMPTS),
      });
    }
    if (hidden) {
      const subject = { hidden, turn: row.turn };
      const entry = { event: "hidden_prompt", decision: "allow", by: client.user.name, rule: "", subject };
      context.audit(auditRecordOf(record, entry));
    }
    return row;
  }

  private async converse(writer: LogWriter, row: TurnRow): Promise<Outcome> {
    let outcome: Outcome;
    try {
      // The user may have changed files since the last turn.
      if (this.session.checkout) await this.session.checkout.beforeTurn(row.turn);
      const request = { ...this.request, signal: this.stop.signal };
      outcome = { result: await this.session.binding.use(request, (slot) => this.prompt(slot, writer, row)) };
    } catch (error) {
      outcome = this.isCancelled ? { result: { stopReason: "cancelled" } } : failureOf(error);
    }
    return this.state.type === "cancelling" && this.state.error ? failureOf(this.state.error) : outcome;
  }

  private async prompt(slot: Slot, writer: LogWriter, row: TurnRow): Promise<Params> {
    const { log, context } = this.session;
    const { key, id: sessionId, details } = log.record;
    const { memory } = details;
    const prompt = [...this.params.prompt];
    // An agent knows a slash command only at the start of a prompt.
    const isCommand = stringOf(prompt[0]?.text ?? "").startsWith("/");
    const [notes, preface] = isCommand ? [] : [details.notes, this.session.binding.preface];
    if (notes) prompt.unshift({ type: "text", text: `${notes.join("\n")}\n\n` });
    if (memory === "lost")
      prompt.unshift({ type: "text", text: await transcript(context.store.log, key, row.firstSeq - 1) });
    if (preface) prompt.unshift({ type: "text", text: preface.text });
    this.stop.signal.throwIfAborted();
    if (memory === "lost") writer.add(noticeEntry(GATEWAY.contextRebuilt, { sessionId }));
    if (memory !== "whole") log.saveDetails({ memory: "whole" });
    // The log has the prompt before the agent does, so that a crash cannot hide that it was sent.
    await unlessAborted(writer.flushed(), this.stop.signal).catch((error: unknown) => {
      log.saveDetails({ memory });
      throw error;
    });
    if (notes) log.saveDetails({ notes: undefined });
    if (preface) log.saveDetails({ prefaced: preface.digest });
    this.state = { type: "running", slot };
    this.lastActivity = Date.now();
    const params = { ...withoutGatewayMeta(this.params), prompt };
    const answer = await slot.prompt(this.spans?.handOver(params) ?? params, this.request);
    slot.worker.observer.finishedTurn();
    const result = withoutGatewayMeta(fieldsOf(answer));
    this.metering?.noteAnswer(result);
    return memory === "lost" ? withGatewayMeta(result, { contextRebuilt: true }) : result;
  }

  private report({ result, error }: Outcome): void {
    const { log, context } = this.session;
    const { stopReason } = fieldsOf<PromptResponse>(result);
    const durationMs = Math.round(performance.now() - this.startedAt);
    const outcome = stringOf(error ? reasonOf(error) : (stopReason ?? "unknown")).slice(0, 40);
    const { usage, firstTokenMs } = this;
    const ending = error ? { error: outcome } : { stopReason: outcome };
    context.logger.info(
      { connection: this.request.client.uid, ...logFields(log.record), durationMs, ...ending, usage },
      "turn ended",
    );
    context.events.emit("turn", { agent: log.record.agent, outcome, durationMs, firstTokenMs });
  }
}

function withUsage(outcome: Outcome, usage?: Usage): Outcome {
  const { result } = outcome;
  return result && usage ? { result: withGatewayMeta(result, { ...gatewayMetaOf(result), usage }) } : outcome;
}

function failureOf(error: unknown): Outcome {
  return { error: toRpcError(error).toJSON() };
}
