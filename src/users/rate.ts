import { LRUCache } from "lru-cache";
import { MINUTE } from "../../client/durations.ts";
import { Refusal } from "../rpc/errors.ts";
import type { User } from "./user.ts";

const MAX_USERS = 10_000;

/** A token bucket for each user: a minute's requests may come at once, and they refill evenly. */
export class RequestRates {
  readonly #buckets = new LRUCache<string, { left: number; at: number }>({ max: MAX_USERS });

  take({ name, requestsPerMinute: limit }: Pick<User, "name" | "requestsPerMinute">): void {
    if (limit === undefined) return;
    const now = performance.now();
    const bucket = this.#buckets.get(name);
    const left = bucket ? Math.min(limit, bucket.left + ((now - bucket.at) * limit) / MINUTE) : limit;
    if (left >= 1) {
      this.#buckets.set(name, { left: left - 1, at: now });
      return;
    }
    const retryAfterMs = Math.ceil(((1 - left) * MINUTE) / limit);
    const message = `You may send ${limit} requests a minute. Try again in ${Math.ceil(retryAfterMs / 1000)} s.`;
    throw new Refusal("rate_limited", message, { retryAfterMs });
  }
}
