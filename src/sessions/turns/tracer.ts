import type { Outcome } from "../../rpc/errors.ts";
import type { Params } from "../../rpc/message.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Tokens } from "../../usage/tally.ts";

/** What sessions tell OpenTelemetry, where it is turned on. */
export interface Tracer {
  /** `meta` is the prompt's `_meta`, which may name the caller's span. */
  startTurn(session: SessionRecord, meta: Params): TurnTrace;
}

export interface TurnTrace {
  /** The session has its worker. Gives the prompt with a `_meta` by which the agent's own spans join the turn's. */
  handOver(prompt: Params): Params;
  waitForPerson(question: Params, answer: Promise<unknown>): void;
  /** Takes a tool call, or an update of one. */
  noteToolCall(update: Params): void;
  end(outcome: Outcome, tokens?: Tokens): void;
}
