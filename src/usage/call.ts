import type { IncomingHttpHeaders } from "node:http";
import { Deferred } from "../async/waiting.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { UsageRecord } from "../store/tables/usage.ts";
import { ModelAnswer } from "./answer.ts";
import type { Estimate, LastCalls } from "./estimate.ts";
import type { Ledger, Spender } from "./ledger.ts";
import type { Measure } from "./prices.ts";
import type { Tally } from "./tally.ts";

/** When an open call's row is first brought up to date, and how often from then on. */
const [FIRST_UPDATE, UPDATE_INTERVAL] = [500, 5000];

type State =
  | { type: "admitted" | "sent" | "ended" }
  | { type: "answering"; answer: ModelAnswer }
  | { type: "refused"; answer: ModelAnswer; status: number };

interface Admission {
  spender: Spender;
  estimate: Estimate;
  isConversation?: boolean;
  /** The turns that run on the worker that calls. The call counts toward a turn only if there is just one. */
  tallies: Tally[];
  /** The writing of the open call's row, if admission did not wait for it. */
  stored?: Promise<unknown>;
}

/** One model call, from its admission to its row and its turn's total. The proxy calls the methods in this order. */
export class MeteredCall {
  /** Present once it has ended. It gives the call's row, or nothing if the provider does not bill the call. */
  usage?: Promise<UsageRecord | undefined>;
  private state: State = { type: "admitted" };
  private readonly ended = new Deferred();
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly admission: Admission,
    private readonly ledger: Ledger,
    private readonly lastCalls: LastCalls,
  ) {
    for (const tally of admission.tallies) tally.noteCall(this.ended.promise);
    this.updateRowAfter(FIRST_UPDATE);
  }

  /** The whole request has left for the provider. */
  noteSent(): void {
    if (this.state.type === "admitted") this.state = { type: "sent" };
  }

  begin(status: number, headers: IncomingHttpHeaders): void {
    if (this.state.type !== "admitted" && this.state.type !== "sent") return;
    const isBilled = status >= 200 && status < 300;
    const answer = new ModelAnswer(headers["content-type"]);
    this.state = isBilled ? { type: "answering", answer } : { type: "refused", answer, status };
  }

  /** A piece of the answer's body, which the proxy has decompressed if need be. */
  write(chunk: Uint8Array): void {
    if ("answer" in this.state) this.state.answer.write(chunk);
  }

  /** This side stopped waiting. A provider that has the request bills it, so it counts as an answer that was cut. */
  abandon(): void {
    if (this.state.type === "sent") this.state = { type: "answering", answer: new ModelAnswer() };
  }

  /** However the call ended. Only the first one counts. `fault` is what kept the proxy from passing it on. */
  end(fault?: string): void {
    const { state } = this;
    if (state.type === "ended") return;
    this.state = { type: "ended" };
    clearTimeout(this.timer);
    if ("answer" in state) state.answer.end();

    const { spender, tallies, isConversation } = this.admission;
    this.usage = this.ledger.add(spender, this.finalMeasure(state));
    const isOwn = tallies.length === 1;
    for (const tally of tallies) {
      if (isOwn) tally.add(this.usage);
      if (isConversation) tally.noteVerdict(failureOf(state, fault), isOwn);
    }
    this.ended.resolve();
  }

  private async finalMeasure(state: State): Promise<Measure | undefined> {
    const { spender, estimate, isConversation, stored } = this.admission;
    // An open row that was written after the call's end would never be closed.
    await stored;
    if (state.type !== "answering" || !(await state.answer.isBilled())) return undefined;
    const used = await this.measure(state.answer);
    if (isConversation && used.isExact && used.counts) this.lastCalls.note(spender, estimate, used.counts);
    return used;
  }

  /** The open call's row is what counts if this process dies. */
  private updateRowAfter(delay: number): void {
    const update = async () => {
      this.updateRowAfter(UPDATE_INTERVAL);
      const answer = this.state.type === "answering" ? this.state.answer : new ModelAnswer();
      await this.ledger.updateOpen(this.admission.spender, await this.measure(answer));
    };
    this.timer = setTimeout(() => update().catch(logIfFault), delay).unref();
  }

  private measure(answer: ModelAnswer) {
    const { spender, estimate } = this.admission;
    return answer.measure(estimate, spender.upstream, () => this.lastCalls.expected(spender, estimate));
  }
}

/** Why the agent got no answer from its model, or nothing if it got one. */
function failureOf(state: State, fault: string | undefined): string | undefined {
  const said = "answer" in state ? state.answer.error : undefined;
  return state.type === "refused"
    ? [`status ${state.status}`, said].filter(Boolean).join(", ")
    : (said ?? fault);
}
