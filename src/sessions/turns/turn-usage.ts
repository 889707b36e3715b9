import type { Usage } from "../../../client/usage.ts";
import { clip } from "../../audit.ts";
import { type Outcome, Refusal, type RpcError } from "../../rpc/errors.ts";
import { type Params, textOf } from "../../rpc/message.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Meter } from "../../usage/meter.ts";
import { reportedUsd } from "../../usage/reported.ts";
import type { Tally, Tokens } from "../../usage/tally.ts";
import type { Session } from "../session.ts";
import { currentValue } from "../settings.ts";

const MAX_SIZES = 10_000;

/** Tells the meter of a turn, and of what the agent says that it used. */
export class TurnUsage {
  private answer?: Params;
  private sessionUsd?: number;
  private readonly contextSizes: number[] = [];
  private toolCalls = 0;
  private readonly tally: Tally;

  constructor(
    private readonly session: Pick<Session, "record" | "details">,
    private readonly meter: Meter,
    stop: (error: RpcError) => void,
  ) {
    this.tally = meter.startTurn({ sessionId: session.record.id, stop, ...choiceOf(session.record) });
  }

  /** The agent's answer counts even if the turn then ends in an error. */
  noteAnswer(answer: Params): void {
    this.answer = answer;
  }

  noteUpdate({ sessionUpdate, used, cost }: Params): void {
    if (sessionUpdate === "tool_call") this.toolCalls++;
    if (sessionUpdate !== "usage_update") return;
    this.sessionUsd = reportedUsd(cost) ?? this.sessionUsd;
    if (typeof used === "number" && used >= 1 && this.contextSizes.length < MAX_SIZES)
      this.contextSizes.push(used);
  }

  /** Ask after `end`. */
  get tokens(): Tokens | undefined {
    return this.tally.tokens;
  }

  end(): Promise<Usage | undefined> {
    const { answer: result, contextSizes, toolCalls } = this;
    return this.meter.endTurn(this.tally, { result, usd: this.takeCost(), contextSizes, toolCalls });
  }

  /** Some agents end a turn as usual when their model has refused it. Ask after `end`. */
  checked(outcome: Outcome): Outcome {
    const { failure } = this.tally;
    if (failure === undefined || outcome.result?.stopReason !== "end_turn") return outcome;
    const message = `The agent ended its turn with no answer from its model (${clip(failure)}). Mend that, and send the prompt again.`;
    return { error: new Refusal("model_failed", message).toJSON() };
  }

  /** An agent gives the cost of the whole session. A new process of it may start again from zero. */
  private takeCost(): number | undefined {
    const { sessionUsd } = this;
    const { record, details } = this.session;
    const { reportedUsd: before = 0 } = record.details;
    if (sessionUsd === undefined || sessionUsd === before) return undefined;
    details.setReportedUsd(sessionUsd);
    return sessionUsd > before ? sessionUsd - before : sessionUsd || undefined;
  }
}

export function choiceOf({ owner, agent, details }: SessionRecord) {
  return { user: owner, agent, model: textOf(currentValue(details.settings, "model")) };
}
