import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Balance, Usage } from "../../client/usage.ts";
import type { Config } from "../config/schema.ts";
import type { Budget, Prices } from "../config/usage-schema.ts";
import { isRefusal, logIfFault, type RpcError, toRpcError } from "../rpc/errors.ts";
import type { Store } from "../store/store.ts";
import type { Users } from "../users/users.ts";
import { Budgets } from "./budget.ts";
import { MeteredCall } from "./call.ts";
import { bareName } from "./catalog.ts";
import { type Estimate, LastCalls } from "./estimate.ts";
import { Ledger, modelName, type Spender } from "./ledger.ts";
import { type Report, reportedMeasures } from "./reported.ts";
import { type MeteredTurn, Tally } from "./tally.ts";

/** What the meter needs of the gateway. A reload replaces the first two. */
interface MeterContext {
  readonly config: Config;
  readonly users: Users;
  readonly store: Store;
}

interface CallRequest extends Pick<Spender, "user" | "agent" | "model" | "upstream"> {
  /** The sessions on the worker that calls. */
  sessionIds: string[];
  estimate: Estimate;
  /** Ends its wait for room in a budget. */
  signal: AbortSignal;
  /** It carries on the conversation. An agent's other calls, as for a title, may fail and harm nothing. */
  isConversation?: boolean;
}

type Choice = Pick<MeteredTurn, "user" | "agent" | "model">;

/**
 * Counts what model calls use, and holds each user to their budget. `admit` asks `Budgets` for room, and gives a
 * `MeteredCall`. That reads the answer, and at its end adds a row to the `Ledger` and to its turn's `Tally`.
 */
export class Meter {
  readonly events: Ledger["events"];
  private readonly prices: () => Prices;
  private readonly ledger: Ledger;
  private readonly budgets: Budgets;
  /** The running turns, by session. */
  private readonly tallies = new Map<string, Tally>();
  /** By a session's choice, such as `auto`: the model with no price that an agent with no proxy reported for it. */
  private readonly unpriced = new LRUCache<string, string>({ max: 10_000 });
  private readonly lastCalls = new LastCalls();

  constructor(context: MeterContext) {
    this.prices = () => context.config.prices;
    this.ledger = new Ledger(context.store.usage, this.prices);
    this.budgets = new Budgets(this.ledger, (user) => context.users.peek(user)?.budget, this.prices);
    this.events = this.ledger.events;
  }

  /** Waits while the user's open calls may spend the rest of their budget. Throws if the call may not be made. */
  async admit(request: CallRequest): Promise<MeteredCall> {
    const { user, agent, sessionIds, model, upstream, estimate, signal, isConversation } = request;
    const tallies = this.talliesOf(sessionIds);
    // A call does not name its session, so that is unknown while several turns run on one worker.
    const sessionId = onlyOne(tallies)?.turn.sessionId ?? onlyOne(sessionIds);
    const spender = { id: randomUUID(), user, agent, sessionId, model, upstream, startedAt: Date.now() };
    const { stored } = await this.budgets.admit(spender, estimate, signal).catch((error: unknown) => {
      if (error !== signal.reason) endRefused(tallies, request, toRpcError(error));
      throw error;
    });
    const admission = { spender, estimate, isConversation, tallies, stored };
    return new MeteredCall(admission, this.ledger, this.lastCalls);
  }

  /** Throws if the user may not start a turn. */
  admitPrompt(choice: Choice): Promise<void> {
    return this.budgets.check(choice.user, this.unpriced.get(keyOf(choice)));
  }

  /** The proxy has refused a call before `admit`. That fails the turn, unless the model answers a later call. */
  noteRefusal(sessionIds: string[], reason: string): void {
    const tallies = this.talliesOf(sessionIds);
    for (const tally of tallies) tally.noteVerdict(`acp-gateway: ${reason}`, tallies.length === 1);
  }

  startTurn(turn: MeteredTurn): Tally {
    const tally = new Tally(turn);
    this.tallies.set(turn.sessionId, tally);
    return tally;
  }

  /** If the proxy saw no call of this turn, what the agent reports is counted instead. */
  async endTurn(tally: Tally, report: Report = {}): Promise<Usage | undefined> {
    const { turn, startedAt } = tally;
    const { user, agent, sessionId } = turn;
    this.tallies.delete(sessionId);
    const measures = tally.isProxied ? [] : reportedMeasures(report, turn.model || agent);
    const records = measures.map(({ model: named, ...measure }) => {
      // The operator may have priced the name with the agent's settings in it, such as `gpt-5[high]`.
      const model = Object.hasOwn(this.prices(), named) ? named : bareName(named);
      return this.ledger.add({ id: randomUUID(), user, agent, sessionId, model, startedAt }, measure);
    });
    for (const record of records) tally.add(record);
    await tally.end();
    const main = await records[0];
    if (main?.usd === null) this.unpriced.set(keyOf(turn), main.model);
    return tally.usage;
  }

  balance(user: string, budget: Budget): Promise<Balance> {
    return this.budgets.balance(user, budget);
  }

  /** Counts the calls that a killed gateway left open. Never rejects. */
  recover(): Promise<void> {
    return this.ledger.recover();
  }

  /** Also stops the turns over budget whose agents make their own model calls, which the proxy cannot refuse. */
  sweep(): void {
    this.ledger.retry().catch(logIfFault);
    void this.recover();
    for (const tally of this.tallies.values()) {
      if (tally.isProxied) continue;
      this.budgets
        .check(tally.turn.user)
        .catch((error: unknown) =>
          isRefusal(error, "budget_exceeded") ? tally.stop(error) : logIfFault(error),
        );
    }
  }

  /** Resolves when the calls that have ended are stored, or cannot be. */
  flush(): Promise<void> {
    return this.ledger.flush().catch(logIfFault);
  }

  private talliesOf(sessionIds: string[]): Tally[] {
    return sessionIds.flatMap((id) => this.tallies.get(id) ?? []);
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
