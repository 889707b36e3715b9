import { type ErrorBody, isRefusal, Refusal, RpcError, toRpcError } from "../rpc/errors.ts";
import {
  fieldsOf,
  gatewayMetaOf,
  type Params,
  textOf,
  withGatewayMeta,
  withoutGatewayMeta,
} from "../rpc/message.ts";
import { Deferred, unlessAborted } from "../rpc/waiting.ts";
import type { TurnRow } from "../store/log.ts";
import type { Seat } from "../workers/seat.ts";
import { type Call, originOf } from "./client.ts";
import { hiddenIf, noticeEntry, promptEntry } from "./entries.ts";
import type { Session } from "./session.ts";
import { titleFrom } from "./title.ts";
import { transcript } from "./transcript.ts";
import type { LogWriter } from "./writer.ts";

export type Outcome = { result: Params; error?: undefined } | { error: ErrorBody; result?: undefined };
export type Prompt = Params & { prompt: Params[] };

type TurnState =
  | { type: "waiting" }
  | { type: "running"; seat: Seat }
  /** With no `seat`, the prompt never reached the agent. */
  | { type: "cancelling"; seat?: Seat; since: number; error?: RpcError };

/** One prompt and its answer. All that knows where a turn starts and ends is in this file. */
export class Turn {
  /** Resolves when the turn's end is in the log, or cannot be. */
  readonly ended: Promise<Outcome>;
  readonly hidden: unknown;
  readonly hidesAgent: boolean;
  private state: TurnState = { type: "waiting" };
  private readonly stop = new AbortController();
  private readonly early = new Deferred<Outcome>();
  private readonly startedAt = performance.now();
  private firstTokenMs?: number;
  private lastActivity = Date.now();

  constructor(
    private readonly session: Session,
    private readonly call: Call,
    private readonly params: Prompt,
  ) {
    this.hidden = gatewayMetaOf(params).hidden;
    this.hidesAgent = this.hidden === "assistant" || this.hidden === "turn";
    // Only a cancel ends the turn: it goes on when its client leaves.
    call.signal.addEventListener(
      "abort",
      () => isRefusal(call.signal.reason, "request_cancelled") && this.cancel(),
    );
    this.ended = this.run();
  }

  get isCancelled(): boolean {
    return this.state.type === "cancelling";
  }

  noteActivity(isText: boolean): void {
    this.lastActivity = Date.now();
    if (isText) this.firstTokenMs ??= performance.now() - this.startedAt;
  }

  /** With an error, the turn ends in that error whatever the agent then says. */
  cancel(error?: RpcError, params: Params = {}): void {
    if (this.state.type === "cancelling") return;
    const seat = this.state.type === "running" ? this.state.seat : undefined;
    this.state = { type: "cancelling", seat, since: Date.now(), error };
    if (seat) seat.worker.link.notify("session/cancel", { ...params, sessionId: seat.sessionId });
    else this.stop.abort(new Refusal("request_cancelled", "The turn was cancelled."));
    this.session.questions.cancelForPeople();
  }

  /** Ends the turn now, without waiting for the agent. */
  interrupt(error: RpcError): void {
    this.cancel(error);
    this.early.resolve({ error: error.toJSON() });
  }

  sweep(now: number): void {
    const { stall, cancel } = this.session.services.config.timeouts;
    const { state } = this;
    if (state.type === "cancelling" && now - state.since >= cancel) {
      const message = "The agent ignored a cancel and was stopped. Send the next prompt to go on.";
      state.seat?.worker.onBroken(new Refusal("agent_exited", message));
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
    const { session } = this;
    let outcome: Outcome;
    try {
      const writer = await session.log.claim();
      const row = this.logStart(writer);
      outcome = await Promise.race([this.converse(writer, row), this.early.promise]);
      session.updates.flushTags();
      logTurnEnd(session, writer, row, outcome, gatewayMetaOf(this.params).promptId);
      await writer.flushed();
    } catch (error) {
      outcome = { error: toRpcError(error).toJSON() };
    }
    session.onTurnEnd();
    this.report(outcome);
    return outcome;
  }

  private logStart(writer: LogWriter): TurnRow {
    const { record, id: sessionId, services } = this.session;
    const { client, id } = this.call;
    const { prompt } = this.params;
    const { hidden } = this;
    const row = {
      turn: ++record.turns,
      firstSeq: writer.lastSeq + 1,
      lastSeq: null,
      origin: originOf(client, id),
    };
    const hidesUser = hidden === "user" || hidden === "turn";
    const { promptId } = gatewayMetaOf(this.params);
    if (!hidesUser)
      record.title ??= titleFrom(textOf(prompt.find((block) => block.type === "text")?.text ?? ""));
    const start = { sessionId, turn: row.turn, at: Date.now(), title: record.title, promptId, hidden };
    writer.add(noticeEntry("turn_started", start));
    for (const block of prompt) writer.add(hiddenIf(hidesUser, promptEntry(client.uid, sessionId, block)));
    record.state = "running";
    writer.markTurn(row);
    if (promptId !== undefined) this.session.rememberPrompt(promptId);
    if (hidden) {
      const about = {
        at: Date.now(),
        user: record.owner,
        agent: record.agent,
        sessionId,
        by: client.user.name,
      };
      services.audit({
        ...about,
        event: "hidden_prompt",
        decision: "allow",
        rule: "",
        subject: { hidden, turn: row.turn },
      });
    }
    return row;
  }

  private async converse(writer: LogWriter, row: TurnRow): Promise<Outcome> {
    let outcome: Outcome;
    try {
      const call = { ...this.call, signal: this.stop.signal };
      outcome = { result: await this.session.residence.use(call, (seat) => this.prompt(seat, writer, row)) };
    } catch (error) {
      outcome = this.isCancelled
        ? { result: { stopReason: "cancelled" } }
        : { error: toRpcError(error).toJSON() };
    }
    return this.state.type === "cancelling" && this.state.error
      ? { error: this.state.error.toJSON() }
      : outcome;
  }

  private async prompt(seat: Seat, writer: LogWriter, row: TurnRow): Promise<Params> {
    const { details, record, services, id } = this.session;
    const isRebuilt = details.memory === "lost";
    const prompt = [...this.params.prompt];
    if (isRebuilt)
      prompt.unshift({
        type: "text",
        text: await transcript(services.store.log, record.key, row.firstSeq - 1),
      });
    this.stop.signal.throwIfAborted();
    const { memory } = details;
    if (memory !== "whole") {
      if (isRebuilt) writer.add(noticeEntry("context_rebuilt", { sessionId: id }));
      this.session.setMemory("whole");
    }
    // The log has the prompt before the agent does, so that a crash cannot hide that it was sent.
    await unlessAborted(writer.flushed(), this.stop.signal).catch((error: unknown) => {
      this.session.setMemory(memory);
      throw error;
    });
    this.state = { type: "running", seat };
    this.lastActivity = Date.now();
    const params = { ...withoutGatewayMeta(this.params), prompt, sessionId: seat.sessionId };
    const result = withoutGatewayMeta(
      fieldsOf(await seat.request("session/prompt", params, { caller: this.call })),
    );
    seat.worker.observer.finishedTurn();
    return isRebuilt ? withGatewayMeta(result, { contextRebuilt: true }) : result;
  }

  private report({ result, error }: Outcome): void {
    const { record, services, logger } = this.session;
    const durationMs = Math.round(performance.now() - this.startedAt);
    const outcome = textOf(
      (error ? (fieldsOf(error.data).code ?? "agent_error") : result.stopReason) ?? "unknown",
    ).slice(0, 40);
    logger.info(
      { connection: this.call.client.uid, durationMs, [error ? "error" : "stopReason"]: outcome },
      "turn ended",
    );
    const { firstTokenMs } = this;
    services.events.emit("turn", {
      agent: record.agent,
      outcome,
      durationMs,
      firstTokenMs,
      usage: fieldsOf(result?.usage),
    });
  }
}

export function logTurnEnd(
  session: Session,
  writer: LogWriter,
  row: TurnRow,
  outcome: Outcome,
  promptId?: unknown,
): void {
  writer.add(
    noticeEntry("turn_ended", {
      sessionId: session.id,
      turn: row.turn,
      at: Date.now(),
      promptId,
      ...outcome,
    }),
  );
  session.record.state = fieldsOf(outcome.error?.data).code === "turn_interrupted" ? "interrupted" : "idle";
  writer.markTurn({ ...row, lastSeq: writer.lastSeq });
}

export function resultOf({ result, error }: Outcome): Params {
  if (error) throw new RpcError(error.code, error.message, error.data);
  return result;
}
