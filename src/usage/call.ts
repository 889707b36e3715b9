import type { IncomingHttpHeaders } from "node:http";
import type { UsageRecord } from "../store/tables/usage.ts";
import { ModelAnswer } from "./answer.ts";

type State =
  | { type: "admitted" | "sent" | "ended" }
  | { type: "answering"; answer: ModelAnswer }
  | { type: "refused"; answer: ModelAnswer; status: number };

/** Gives why the agent got no answer from its model, or nothing if it got one. */
export type Verdict = Promise<string | undefined>;

/** A model call that the meter has admitted. The proxy shows it the provider's response. */
export class MeteredCall {
  /** Present once it has ended, if it was billed. */
  usage?: Promise<UsageRecord | undefined>;
  private state: State = { type: "admitted" };

  /** `onEnd` gets no answer for a call that the provider refused or failed, which it does not bill. */
  constructor(
    private readonly onEnd: (answer: ModelAnswer | undefined, verdict: Verdict) => MeteredCall["usage"],
  ) {}

  /** The answer that the provider is billing for, once it has begun. */
  get answer(): ModelAnswer | undefined {
    return this.state.type === "answering" ? this.state.answer : undefined;
  }

  /** The whole request has left for the provider. */
  noteSent(): void {
    if (this.state.type === "admitted") this.state = { type: "sent" };
  }

  begin(status: number, headers: IncomingHttpHeaders): void {
    if (this.state.type !== "admitted" && this.state.type !== "sent") return;
    const isBilled = status >= 200 && status < 300;
    const answer = new ModelAnswer(headers);
    this.state = isBilled ? { type: "answering", answer } : { type: "refused", answer, status };
  }

  /** This side stopped waiting. A provider that has the request bills it, so it counts as an answer that was cut. */
  abandon(): void {
    if (this.state.type === "sent") this.state = { type: "answering", answer: new ModelAnswer({}) };
  }

  /** A piece of the body, as the provider sent it. */
  write(chunk: Uint8Array): void {
    if ("answer" in this.state) this.state.answer.write(chunk);
  }

  /** However the call ended. Only the first one counts. `fault` is what kept the proxy from passing it on. */
  end(fault?: string): void {
    const { state } = this;
    this.state = { type: "ended" };
    if (state.type !== "ended")
      this.usage = this.onEnd(state.type === "answering" ? state.answer : undefined, verdictOn(state, fault));
  }
}

async function verdictOn(state: State, fault: string | undefined): Verdict {
  const said = "answer" in state ? await state.answer.error() : undefined;
  return state.type === "refused"
    ? [`status ${state.status}`, said].filter(Boolean).join(", ")
    : (said ?? fault);
}
