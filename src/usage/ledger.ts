import { EventEmitter } from "node:events";
import { roundUsd } from "../../client/usage.ts";
import { singleFlight } from "../async/chores.ts";
import { ignore } from "../async/waiting.ts";
import type { Prices } from "../config/usage-schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Limit, Spending, UsageRecord, UsageTable } from "../store/tables/usage.ts";
import type { Estimate } from "./estimate.ts";
import { type Counts, type Measure, priceOf } from "./prices.ts";

/** About 30 MB. Turns end when the database fails, so only an agent at work between turns gets near it. */
const MAX_UNSTORED = 100_000;
/** Far above any real call or turn, and low enough that no sum outgrows the database's integers. */
const MAX_TOKENS = 1e10;
const MAX_MODEL_NAME = 200;

/** Whose usage it is. `model` is the one that was asked for, at the base URL `upstream`. */
export type Spender = Pick<UsageRecord, "id" | "user" | "agent" | "sessionId"> & {
  model?: string;
  upstream?: string;
  startedAt: number;
};
type CallReport = UsageRecord & { startedAt: number };

/** Prices usage and stores it. What the database cannot take now is kept, and stored when it can. */
export class Ledger {
  readonly events = new EventEmitter<{ call: [CallReport]; closed: [user: string] }>();
  /** By user: resolves when all that was added has been priced, and stored or kept. */
  private readonly adding = new Map<string, Promise<void>>();
  private readonly unstored = new Set<{ user: string; write(): Promise<void> }>();
  readonly retry = singleFlight(async () => {
    for (const kept of this.unstored) {
      await kept.write();
      this.unstored.delete(kept);
    }
  });
  readonly recover = singleFlight(() => this.table.addOrphans().catch(logIfFault));

  constructor(
    private readonly table: UsageTable,
    private readonly prices: () => Prices,
  ) {}

  /** Sets aside the `most` that a call may use, if the limit has room. `expected` counts if this process dies. */
  async open(spender: Spender, { expected, most, terms }: Estimate, limit?: Limit): Promise<boolean> {
    const priced = (counts: Counts) => this.recordOf(spender, { ...terms, counts });
    const { inputTokens, outputTokens, usd } = await priced(most);
    // Some providers charge less for input that is written to the cache than for other input.
    const uncached = await priced({ ...most, cache_write_tokens: 0, cache_write_1h_tokens: 0 });
    const reserved = { tokens: inputTokens + outputTokens, usd: Math.max(usd ?? 0, uncached.usd ?? 0) };
    return this.table.open(await priced(expected), reserved, limit);
  }

  async updateOpen(spender: Spender, soFar: Measure): Promise<void> {
    await this.table.updateOpen(await this.recordOf(spender, soFar));
  }

  /**
   * Closes the call, if it was open. With no measure it cost nothing. Whoever reads this user's spending from now on
   * waits for the measure. Never rejects.
   */
  add(spender: Spender, measure?: Measure | Promise<Measure | undefined>): Promise<UsageRecord | undefined> {
    const added = this.store(spender, measure).catch(logIfFault);
    this.adding.set(spender.user, Promise.all([this.adding.get(spender.user), added]).then(ignore));
    return added;
  }

  /** Rejects while some of the user's usage cannot be stored, since the sum would be too low. */
  async spending(user: string, since: number): Promise<Spending> {
    await this.adding.get(user);
    if ([...this.unstored].some((kept) => kept.user === user)) await this.retry();
    return this.table.spending(user, since);
  }

  async flush(): Promise<void> {
    await Promise.all(this.adding.values());
    await this.retry();
  }

  private async store(
    spender: Spender,
    measuring?: Measure | Promise<Measure | undefined>,
  ): Promise<UsageRecord | undefined> {
    const { id, user, startedAt } = spender;
    const record = await Promise.resolve(measuring)
      .then((measure) => measure && this.recordOf(spender, measure))
      .catch(logIfFault);
    const write = () => (record ? this.table.add(record) : this.table.release(id));
    await write().catch((error: unknown) => {
      logIfFault(error);
      if (this.unstored.size < MAX_UNSTORED) this.unstored.add({ user, write });
    });
    if (record) this.events.emit("call", { ...record, startedAt });
    this.events.emit("closed", user);
    return record;
  }

  private async recordOf(spender: Spender, claimed: Measure): Promise<UsageRecord> {
    const { id, user, agent, sessionId, upstream } = spender;
    const counts = claimed.counts && bounded(claimed.counts);
    const extras = claimed.extras?.map((extra) => ({ ...extra, counts: bounded(extra.counts) })) ?? [];
    const model = modelName(spender.model || claimed.model || agent);
    const tokens = (name: string) =>
      extras.reduce((sum, extra) => sum + (extra.counts[name] ?? 0), counts?.[name] ?? 0);
    const usd = await priceOf({ ...claimed, counts, extras }, { model, upstream }, this.prices());
    return {
      id,
      at: Date.now(),
      user,
      agent,
      sessionId,
      model,
      inputTokens: tokens("input_tokens"),
      outputTokens: tokens("output_tokens"),
      cachedTokens: tokens("cache_read_tokens"),
      cacheWriteTokens: tokens("cache_write_tokens"),
      reasoningTokens: tokens("output_reasoning_tokens"),
      usd: usd === null ? null : roundUsd(usd),
    };
  }
}

function bounded(counts: Counts): Counts {
  return Object.fromEntries(
    Object.entries(counts).map(([name, count = 0]) => [name, Math.min(Math.round(count), MAX_TOKENS)]),
  );
}

/** An agent chooses the name, and PostgreSQL refuses a NUL. */
export function modelName(name: string): string {
  return name.slice(0, MAX_MODEL_NAME).replace(/[\p{Cc}\p{Cs}]/gu, "?");
}
