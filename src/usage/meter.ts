import { LRUCache } from "lru-cache";
import type { Balance, Usage } from "../../client/usage.ts";
import type { Config } from "../config/schema.ts";
import type { Budget } from "../config/usage-schema.ts";
import { isRefusal, logIfFault, toRpcError } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import { Deferred } from "../rpc/waiting.ts";
import type { Store } from "../store/store.ts";
import type { Users } from "../users/users.ts";
import { balanceOf, checkBalance, notPriced, periodOf } from "./budget.ts";
import { MeteredCall } from "./call.ts";
import { Ledger, modelName } from "./ledger.ts";
import { hasPrice } from "./prices.ts";
import { reportedCounts, reportedModel } from "./reported.ts";
import { type MeteredTurn, Tally } from "./tally.ts";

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
  requestBytes: number;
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

  constructor(private readonly context: MeterContext) {
    this.ledger = new Ledger(context.store.usage, () => context.config.prices);
  }

  get events(): Ledger["events"] {
    return this.ledger.events;
  }

  /** Throws if the call may not go to the provider, and then ends the turn that made it. */
  async admit({
    user,
    agent,
    sessionIds,
    model,
    requestBytes,
    isConversation,
  }: CallRequest): Promise<MeteredCall> {
    const startedAt = Date.now();
    const tallies = sessionIds.flatMap((id) => this.tallies.get(id) ?? []);
    await this.check(user, modelName(model || agent)).catch((error: unknown) => {
      for (const { turn } of tallies) turn.stop(toRpcError(error));
      throw error;
    });
    // A call does not name its session, so that is unknown while several turns run on one worker.
    const own = onlyOne(tallies);
    const spender = { user, agent, sessionId: own?.turn.sessionId ?? onlyOne(sessionIds), model, startedAt };
    const ended = new Deferred();
    for (const tally of tallies) tally.noteCall(ended.promise);
    return new MeteredCall((answer, verdict) => {
      const counting = answer && this.ledger.add(spender, answer.measure(requestBytes));
      if (counting) own?.add(counting);
      void verdict.then((failure) => {
        if (isConversation) for (const tally of tallies) tally.noteVerdict(failure, tally === own);
        ended.resolve();
      });
      return counting;
    });
  }

  /** Throws if the user may not start a turn. */
  admitPrompt(choice: Choice): Promise<void> {
    return this.check(choice.user, this.unpriced.get(keyOf(choice)));
  }

  startTurn(turn: MeteredTurn): Tally {
    const tally = new Tally(turn);
    this.tallies.set(turn.sessionId, tally);
    return tally;
  }

  /** If the proxy saw no call of this turn, the agent's word counts: its `result`, and the `usd` that it named. */
  async endTurn(tally: Tally, result: Params = {}, usd?: number): Promise<Usage | undefined> {
    const { turn, startedAt } = tally;
    const { user, agent, sessionId } = turn;
    this.tallies.delete(sessionId);
    const counts = reportedCounts(result);
    const isReported = !tally.isProxied && Boolean(counts ?? usd);
    const model = modelName(reportedModel(result) || turn.model || agent);
    if (isReported) tally.add(this.ledger.add({ user, agent, sessionId, model, startedAt }, { counts, usd }));
    await tally.settled();
    if (isReported && tally.usage?.usd === null) this.unpriced.set(keyOf(turn), model);
    return tally.usage;
  }

  async balance(user: string, budget: Budget): Promise<Balance> {
    const { start, end } = periodOf(budget.per, Date.now());
    return balanceOf(user, budget, await this.ledger.spending(user, start), end);
  }

  /** A turn whose calls pass no proxy has none that could be refused, so it is ended from here. */
  sweep(): void {
    this.ledger.retry().catch(logIfFault);
    for (const { isProxied, turn } of this.tallies.values()) {
      if (isProxied) continue;
      this.check(turn.user).catch((error: unknown) =>
        isRefusal(error, "budget_exceeded") ? turn.stop(error) : logIfFault(error),
      );
    }
  }

  /** Resolves when the calls that have ended are stored, or cannot be. */
  flush(): Promise<void> {
    return this.ledger.flush().catch(logIfFault);
  }

  private async check(user: string, model?: string): Promise<void> {
    const budget = this.context.users.peek(user)?.budget;
    if (!budget) return;
    checkBalance(await this.balance(user, budget));
    if (budget.usd === undefined || model === undefined) return;
    if (!(await hasPrice(model, this.context.config.prices))) throw notPriced(model);
  }
}

function keyOf({ user, agent, model = "" }: Choice): string {
  return JSON.stringify([user, agent, modelName(model)]);
}

function onlyOne<T>(list: T[]): T | undefined {
  return list.length === 1 ? list[0] : undefined;
}
