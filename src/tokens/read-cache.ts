import { LRUCache } from "lru-cache";

/** How long a node goes on trusting a record, should it miss the news that it has changed. */
export const TRUSTED_FOR = 15_000;

/** What was lately read from the database, since a client sends its token with every message. */
export class ReadCache<Value> extends LRUCache<string, Promise<Value>> {
  constructor(max: number) {
    super({ max, ttl: TRUSTED_FOR });
  }

  /** A read that fails is not kept. */
  getOrRead(key: string, read: () => Promise<Value>): Promise<Value> {
    const known = this.get(key);
    if (known) return known;
    const reading = read();
    this.set(key, reading);
    reading.catch(() => this.delete(key));
    return reading;
  }
}
