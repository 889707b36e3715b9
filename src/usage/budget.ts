import { type Balance, periodOf, roundUsd } from "../../client/usage.ts";
import { timeText } from "../../client/wording.ts";
import { Deferred, endsWithin, ignore, unlessAborted } from "../async/waiting.ts";
import type { Budget, Prices } from "../config/usage-schema.ts";
import { logIfFault, Refusal } from "../rpc/errors.ts";
import type { Estimate } from "./estimate.ts";
import { type Ledger, modelName, type Spender } from "./ledger.ts";
import { hasPrice } from "./prices.ts";

/** Nothing tells of a call that ends on another node, or of a budget that is raised. */
const POLL_INTERVAL = 250;

/** Decides whether a user may spend more, and lines up the calls that wait for room in a budget. */
export class Budgets {
  /** By user. `last` resolves when the line's last call has left it. */
  private readonly lines = new Map<string, { last: Promise<void>; woken?: Deferred<void> }>();

  constructor(
    private readonly ledger: Ledger,
    private readonly budgetOf: (user: string) => Budget | undefined,
    private readonly prices: () => Prices,
  ) {
    ledger.events.on("closed", (user) => this.lines.get(user)?.woken?.resolve());
  }

  /** Opens the call's row. A user with no budget does not wait until it is `stored`, and is not refused if that fails. */
  async admit(
    spender: Spender,
    estimate: Estimate,
    signal: AbortSignal,
  ): Promise<{ stored?: Promise<unknown> }> {
    const { user, agent, model, upstream } = spender;
    if (!this.budgetOf(user)) return { stored: this.ledger.open(spender, estimate).catch(logIfFault) };

    await this.waitInLine(user, signal, async () => {
      await this.check(user, modelName(model || agent), upstream);
      const budget = this.budgetOf(user);
      const limit = budget && { ...budget, since: periodOf(budget.per, Date.now()).start };
      const isOpen = await this.ledger.open(spender, estimate, limit).catch((error: unknown) => {
        // The row may have been written all the same.
        void this.ledger.add(spender);
        throw error;
      });
      // The room may be held by a node that has died.
      if (!isOpen) await this.ledger.recover();
      return isOpen;
    });
    return {};
  }

  /** Throws if the user's budget is spent, or if it is in dollars and the model has no price. */
  async check(user: string, model?: string, upstream?: string): Promise<void> {
    const budget = this.budgetOf(user);
    if (!budget) return;
    const { per, resetsAt, usd, tokens } = await this.balance(user, budget);
    const spent =
      (usd?.left === 0 && `$${usd.limit}`) ||
      (tokens?.left === 0 && `${tokens.limit.toLocaleString("en")} tokens`);
    if (spent) {
      const message = `Your budget of ${spent} a ${per} is spent. Wait until ${timeText(resetsAt)}, or ask the operator to raise it.`;
      throw new Refusal("budget_exceeded", message, { resetsAt });
    }
    if (budget.usd === undefined || model === undefined) return;
    if (await hasPrice({ model, upstream }, this.prices())) return;
    const message =
      `The model "${model}" has no price, so it cannot count toward your budget in dollars. Choose another, or ` +
      `ask the operator to ${howToPrice(model)}`;
    throw new Refusal("model_not_priced", message, { model });
  }

  async balance(user: string, { per, usd, tokens }: Budget): Promise<Balance> {
    const { start, end } = periodOf(per, Date.now());
    const spending = await this.ledger.spending(user, start);
    const allowance = (limit: number | undefined, spent: number) =>
      limit === undefined ? undefined : { limit, spent, left: Math.max(0, roundUsd(limit - spent)) };
    return {
      user,
      per,
      resetsAt: new Date(end).toISOString(),
      usd: allowance(usd, spending.usd),
      tokens: allowance(tokens, spending.tokens),
    };
  }

  /** Once the calls ahead have left the line, tries `enter` until it gives true or throws, or the signal aborts. */
  private async waitInLine(user: string, signal: AbortSignal, enter: () => Promise<boolean>): Promise<void> {
    const line = this.lines.get(user) ?? { last: Promise.resolve() };
    const ahead = line.last;
    const left = new Deferred<void>();
    const last = Promise.all([ahead, left.promise]).then(ignore);
    line.last = last;
    this.lines.set(user, line);
    void last.then(() => line.last === last && this.lines.delete(user));
    try {
      await unlessAborted(ahead, signal);
      for (;;) {
        line.woken = new Deferred<void>();
        if (await enter()) return;
        await unlessAborted(endsWithin(line.woken.promise, POLL_INTERVAL), signal);
      }
    } finally {
      left.resolve();
    }
  }
}

export function howToPrice(model: string): string {
  return (
    `add prices: { "${model}": { like: … } } to the config, with a model that costs the same, ` +
    "or give its own rates as { input: …, output: …, cacheRead: … }."
  );
}
