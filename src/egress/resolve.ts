import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { unlessAborted } from "../async/waiting.ts";
import { addressIn } from "../config/host.ts";
import type { Share } from "../users/shares.ts";

const MAX_WAITING_NAMES = 64;

/** For each user, the names that are being looked up or wait for it, oldest first. */
const pendingByUser = new WeakMap<Share, Map<string, Promise<LookupAddress[]>>>();

/** The addresses of a name, if any. Node has few threads for lookups, so each user's go one at a time. */
export async function resolve(name: string, share: Share, signal: AbortSignal): Promise<LookupAddress[]> {
  const address = addressIn(name);
  if (address) return [{ address, family: isIP(address) }];
  const pending = pendingByUser.get(share) ?? new Map<string, Promise<LookupAddress[]>>();
  pendingByUser.set(share, pending);
  let found = pending.get(name);
  if (!found) {
    if (pending.size >= MAX_WAITING_NAMES) throw new Error(`${pending.size} names wait to be looked up`);
    found = Promise.allSettled(pending.values())
      .then(() => lookup(name, { all: true, verbatim: false }))
      .catch(() => [])
      .finally(() => pending.delete(name));
    pending.set(name, found);
  }
  return unlessAborted(found, signal);
}
