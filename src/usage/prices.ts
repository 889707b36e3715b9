import { LRUCache } from "lru-cache";
import type { Prices } from "../config/usage-schema.ts";

/**
 * Tokens and other billed units, under the catalog's names. `input_tokens` includes `cache_read_tokens` and
 * `cache_write_tokens`, and `output_tokens` includes `output_reasoning_tokens`.
 */
export type Counts = Record<string, number | undefined>;

/** What a call used, and all else that its price depends on. */
export interface Measure {
  /** Absent if an agent named only a cost. */
  counts?: Counts;
  /** The model that answered, if it said. */
  model?: string;
  serviceTier?: string;
  /** What the agent says that it cost. */
  usd?: number;
}

/** A search of the catalog takes most of a millisecond, which is too long to add to every call. */
const inCatalog = new LRUCache<string, boolean>({ max: 1000 });

/** A megabyte of bundled prices. It fetches newer ones only if `updatePrices` is called, and nothing does. */
export function loadCatalog() {
  return import("@pydantic/genai-prices");
}

/** In dollars, at the operator's price or else the catalog's. Null if there is neither. */
export async function priceOf(
  counts: Counts,
  model: string,
  prices: Prices,
  serviceTier?: string,
): Promise<number | null> {
  const price = Object.hasOwn(prices, model) && prices[model];
  const { input_tokens = 0, output_tokens = 0, cache_read_tokens = 0, cache_write_tokens = 0 } = counts;
  if (price) {
    const { input, output, cacheRead = input, cacheWrite = input } = price;
    const fresh = Math.max(0, input_tokens - cache_read_tokens - cache_write_tokens);
    const cache = cache_read_tokens * cacheRead + cache_write_tokens * cacheWrite;
    return (fresh * input + cache + output_tokens * output) / 1e6;
  }
  const { calcPrice } = await loadCatalog();
  const options = serviceTier ? { priceContext: { service_tier: serviceTier } } : {};
  try {
    return calcPrice(counts, model, options)?.total_price ?? null;
  } catch {
    // The catalog refuses parts that add up to more than their total. The totals still have a price.
    return calcPrice({ input_tokens, output_tokens }, model, options)?.total_price ?? null;
  }
}

export async function hasPrice(model: string, prices: Prices): Promise<boolean> {
  if (Object.hasOwn(prices, model)) return true;
  const isKnown = inCatalog.get(model) ?? (await priceOf({ input_tokens: 1 }, model, {})) !== null;
  inCatalog.set(model, isKnown);
  return isKnown;
}
