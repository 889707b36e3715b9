import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { Prices } from "../config/usage-schema.ts";
import { singleFlight } from "../rpc/chores.ts";
import { logIfFault } from "../rpc/errors.ts";
import { ignore } from "../rpc/waiting.ts";
import type { Spending, UsageRecord, UsageTable } from "../store/usage.ts";
import { type Counts, type Measure, priceOf } from "./prices.ts";

/** About 30 MB. Turns end when the database fails, so only an agent at work between turns gets near it. */
const MAX_UNSTORED = 100_000;
/** Far above any real call or turn, and low enough that no sum outgrows the database's integers. */
const MAX_TOKENS = 1e10;
const MAX_MODEL_NAME = 200;

/** Whose usage it is. `model` is the one that was asked for. */
export type Spender = Pick<UsageRecord, "user" | "agent" | "sessionId"> & {
  model?: string;
  startedAt: number;
};
export type CallReport = UsageRecord & { startedAt: number };

/** Prices usage and stores it. What the database cannot take now is kept, and stored when it can. */
export class Ledger {
  readonly events = new EventEmitter<{ call: [CallReport] }>();
  /** By user: resolves when all that was added has been priced, and stored or kept. */
  private readonly adding = new Map<string, Promise<void>>();
  private readonly unstored = new Set<UsageRecord>();
  readonly retry = singleFlight(() => this.storeKept());

  constructor(
    private readonly table: UsageTable,
    private readonly prices: () => Prices,
  ) {}

  /** Whoever reads this user's spending from now on waits for the measure. Never rejects. */
  add(spender: Spender, measure: Measure | Promise<Measure>): Promise<UsageRecord | undefined> {
    const added = this.store(spender, measure).catch(logIfFault);
    this.adding.set(spender.user, Promise.all([this.adding.get(spender.user), added]).then(ignore));
    return added;
  }

  /** Rejects while some of the user's usage cannot be stored, since the sum would be too low. */
  async spending(user: string, since: number): Promise<Spending> {
    await this.adding.get(user);
    if ([...this.unstored].some((record) => record.user === user)) await this.retry();
    return this.table.spending(user, since);
  }

  async flush(): Promise<void> {
    await Promise.all(this.adding.values());
    await this.retry();
  }

  private async store(spender: Spender, measuring: Measure | Promise<Measure>): Promise<UsageRecord> {
    const { counts: claimed, model: answered, serviceTier, usd } = await measuring;
    const counts = claimed && bounded(claimed);
    const model = modelName(spender.model || answered || spender.agent);
    const priceAs = (name: string) => counts && priceOf(counts, name, this.prices(), serviceTier);
    // An upstream may serve another model than was asked for, as a deployment or a router does.
    const served = answered && !Object.hasOwn(this.prices(), model) ? await priceAs(answered) : null;
    const tokens = (name: string) => counts?.[name] ?? 0;
    const record = {
      ...spender,
      id: randomUUID(),
      at: Date.now(),
      model,
      inputTokens: tokens("input_tokens"),
      outputTokens: tokens("output_tokens"),
      cachedTokens: tokens("cache_read_tokens"),
      cacheWriteTokens: tokens("cache_write_tokens"),
      reasoningTokens: tokens("output_reasoning_tokens"),
      usd: served ?? (await priceAs(model)) ?? usd ?? null,
    };
    await this.table.add(record).catch((error: unknown) => {
      logIfFault(error);
      if (this.unstored.size < MAX_UNSTORED) this.unstored.add(record);
    });
    this.events.emit("call", record);
    return record;
  }

  private async storeKept(): Promise<void> {
    for (const record of this.unstored) {
      await this.table.add(record);
      this.unstored.delete(record);
    }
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
