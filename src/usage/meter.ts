import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Balance, Usage } from "../../client/usage.ts";
import { singleFlight } from "../async/chores.ts";
import { Deferred } from "../async/waiting.ts";
import type { Config } from "../config/schema.ts";
import type { Budget } from "../config/usage-schema.ts";
import { isRefusal, logIfFault, type RpcError, toRpcError } from "../rpc/errors.ts";
import type { Store } from "../store/store.ts";
import type { Users } from "../users/users.ts";
import { ModelAnswer } from "./answer.ts";
import { balanceOf, checkBalance, notPriced, periodOf } from "./budget.ts";
import { MeteredCall } from "./call.ts";
import { bareName } from "./catalog.ts";
import { type Estimate, LastCalls } from "./estimate.ts";
import { Ledger, modelName, type Spender } from "./ledger.ts";
import { hasPrice } from "./prices.ts";
import { type Report, reportedMeasures } from "./reported.ts";
import { type MeteredTurn, Tally } from "./tally.ts";
import { WaitingCalls } from "./waiting-calls.ts";

/** When an open call's row is first brought up to date, and how often from then on. */
const [FIRST_UPDATE, UPDATE_INTERVAL] = [500, 5000];

/** What the meter needs of the gateway. A reload replaces the first two. */
interface MeterContext {
  readonly config: Config;
  readonly users: Users;
  readonly store: Store;
}

export interface CallRequest {
  user: string;
  agent: string;
  /** The sessions on the worker that calls. */
  sessionIds: string[];
  model?: string;
  /** The base URL that it goes to. */
  upstream?: string;
  estimate: Estimate;
  /** Ends its wait for room in a budget. */
  signal: AbortSignal;
  /** It carries on the conversation. An agent's other calls, as for a title, may fail and harm nothing. */
  isConversation?: boolean;
}

type Choice = Pick<MeteredTurn, "user" | "agent" | "model">;

/** Counts what model calls use, and holds each user to their budget. */
export class Meter {
  private readonly ledger: Ledger;
  /** The running turns, by session. */
  private readonly tallies = new Map<string, Tally>();
  /** With no proxy, only a turn's end tells which model a choice stands for. These had no price. */
  private readonly unpriced = new LRUCache<string, string>({ max: 10_000 });
  private readonly waiting = new WaitingCalls();
  private readonly lastCalls = new LastCalls();
  /** Counts the calls that a killed gateway left open. Never rejects. */
  readonly recover = singleFlight(() => this.context.store.usage.addOrphans().catch(logIfFault));

  constructor(private readonly context: MeterContext) {
    this.ledger = new Ledger(context.store.usage, () => context.config.prices);
    this.ledger.events.on("closed", (user) => this.waiting.wake(user));
  }

  get events(): Ledger["events"] {
    return this.ledger.events;
  }

  /** Waits while the user's open calls may spend the rest of their budget. Throws if the call may not be made. */
  async admit(request: CallRequest): Promise<MeteredCall> {
    const { user, agent, sessionIds, model, upstream, estimate, isConversation } = request;
    const tallies = sessionIds.flatMap((id) => this.tallies.get(id) ?? []);
    // A call does not name its session, so that is unknown while several turns run on one worker.
    const own = onlyOne(tallies);
    const sessionId = own?.turn.sessionId ?? onlyOne(sessionIds);
    const spender = { id: randomUUID(), user, agent, sessionId, model, upstream, startedAt: Date.now() };
    const { stored } = await this.open(spender, request).catch((error: unknown) => {
      if (error !== request.signal.reason) endRefused(tallies, request, toRpcError(error));
      throw error;
    });

    const conversation = JSON.stringify([user, agent, sessionId, model]);
    const question = {
      ...estimate,
      upstream,
      expected: () => this.lastCalls.expected(conversation, estimate),
    };
    const update = async () => {
      timer = setTimeout(() => update().catch(logIfFault), UPDATE_INTERVAL).unref();
      await this.ledger.updateOpen(spender, await (call.answer ?? new ModelAnswer({})).soFar(question));
    };
    let timer = setTimeout(() => update().catch(logIfFault), FIRST_UPDATE).unref();
    const measure = async (answer?: ModelAnswer) => {
      await stored;
      const used = await answer?.measure(question);
      if (isConversation && used?.isExact && used.counts)
        this.lastCalls.note(conversation, estimate, used.counts);
      return used;
    };

    const ended = new Deferred();
    for (const tally of tallies) tally.noteCall(ended.promise);
    const call = new MeteredCall((answer, verdict) => {
      clearTimeout(timer);
      const counting = this.ledger.add(spender, measure(answer));
      own?.add(counting);
      void verdict.then((failure) => {
        if (isConversation) for (const tally of tallies) tally.noteVerdict(failure, tally === own);
        ended.resolve();
      });
      return counting;
    });
    return call;
  }

  /** Throws if the user may not start a turn. */
  admitPrompt(choice: Choice): Promise<void> {
    return this.check(choice.user, this.unpriced.get(keyOf(choice)));
  }

  /** The proxy has refused a call before `admit`. That fails the turn, unless the model answers a later call. */
  noteRefusal(sessionIds: string[], reason: string): void {
    const tallies = sessionIds.flatMap((id) => this.tallies.get(id) ?? []);
    for (const tally of tallies) tally.noteVerdict(`acp-gateway: ${reason}`, tallies.length === 1);
  }

  startTurn(turn: MeteredTurn): Tally {
    const tally = new Tally(turn);
    this.tallies.set(turn.sessionId, tally);
    return tally;
  }

  /** If the proxy saw no call of this turn, the agent's word counts. */
  async endTurn(tally: Tally, report: Report = {}): Promise<Usage | undefined> {
    const { turn, startedAt } = tally;
    const { user, agent, sessionId } = turn;
    this.tallies.delete(sessionId);
    tally.hasEnded = true;
    const measures = tally.isProxied ? [] : reportedMeasures(report, turn.model || agent);
    const records = measures.map(({ model: named, ...measure }) => {
      // The operator may have priced the name with the agent's settings in it, such as `gpt-5[high]`.
      const model = Object.hasOwn(this.context.config.prices, named) ? named : bareName(named);
      return this.ledger.add({ id: randomUUID(), user, agent, sessionId, model, startedAt }, measure);
    });
    for (const record of records) tally.add(record);
    await tally.settled();
    const main = await records[0];
    if (main?.usd === null) this.unpriced.set(keyOf(turn), main.model);
    return tally.usage;
  }

  async balance(user: string, budget: Budget): Promise<Balance> {
    const { start, end } = periodOf(budget.per, Date.now());
    return balanceOf(user, budget, await this.ledger.spending(user, start), end);
  }

  /** A turn whose calls pass no proxy has none that could be refused, so it is ended from here. */
  sweep(): void {
    this.ledger.retry().catch(logIfFault);
    void this.recover();
    for (const tally of this.tallies.values()) {
      if (tally.isProxied) continue;
      this.check(tally.turn.user).catch((error: unknown) =>
        isRefusal(error, "budget_exceeded") ? tally.stop(error) : logIfFault(error),
      );
    }
  }

  /** Resolves when the calls that have ended are stored, or cannot be. */
  flush(): Promise<void> {
    return this.ledger.flush().catch(logIfFault);
  }

  /** A user with no budget does not wait for the call's row, and is not refused if it cannot be stored. */
  private async open(
    spender: Spender,
    { estimate, signal }: CallRequest,
  ): Promise<{ stored?: Promise<unknown> }> {
    const { user, agent, model, upstream } = spender;
    const { expected, most, terms } = estimate;
    const budgetOf = () => this.context.users.peek(user)?.budget;
    const openWithin = (budget?: Budget) => {
      const limit = budget && { ...budget, since: periodOf(budget.per, Date.now()).start };
      return this.ledger.open(spender, { ...terms, counts: expected }, { ...terms, counts: most }, limit);
    };
    if (!budgetOf()) return { stored: openWithin().catch(logIfFault) };

    await this.waiting.until(user, signal, async () => {
      await this.check(user, modelName(model || agent), upstream);
      const isOpen = await openWithin(budgetOf()).catch((error: unknown) => {
        // The row may have been written all the same.
        void this.ledger.add(spender);
        throw error;
      });
      // The room may be held by a node that has died.
      if (!isOpen) await this.recover();
      return isOpen;
    });
    return {};
  }

  private async check(user: string, model?: string, upstream?: string): Promise<void> {
    const budget = this.context.users.peek(user)?.budget;
    if (!budget) return;
    checkBalance(await this.balance(user, budget));
    if (budget.usd === undefined || model === undefined) return;
    if (!(await hasPrice({ model, upstream }, this.context.config.prices))) throw notPriced(model);
  }
}

/** A spent budget ends all of a worker's turns. A model with no price ends only those that cannot do without it. */
function endRefused(tallies: Tally[], { model, isConversation }: CallRequest, error: RpcError): void {
  const isChosen = ({ turn }: Tally) =>
    turn.model && bareName(turn.model).replace(/^.*\//, "") === model?.replace(/^.*\//, "");
  const isOnlyTurn = tallies.length === 1 && isConversation;
  const ended = isRefusal(error, "model_not_priced") && !isOnlyTurn ? tallies.filter(isChosen) : tallies;
  for (const tally of ended) tally.stop(error);
  // Whichever turn made the call gets the refusal from its agent, which may end it as if all were well.
  if (isConversation && ended.length === 0)
    for (const tally of tallies) tally.noteVerdict(error.message, false);
}

function keyOf({ user, agent, model = "" }: Choice): string {
  return JSON.stringify([user, agent, modelName(model)]);
}

function onlyOne<T>(list: T[]): T | undefined {
  return list.length === 1 ? list[0] : undefined;
}
