import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { type AddressInfo, isIP, type Server } from "node:net";
import { networkInterfaces } from "node:os";
import { unlessAborted } from "../async/waiting.ts";
import { addressIn } from "../config/host.ts";
import { classOf, NOT_PUBLIC } from "../policy/hosts.ts";
import type { Share } from "../users/shares.ts";

export const OWN_PORT = "the gateway's own port";

const MAX_WAITING_NAMES = 64;

/** For each user, the names that are being looked up or wait for it, oldest first. */
const pendingByUser = new WeakMap<Share, Map<string, Promise<LookupAddress[]>>>();

const ownServers = new Set<Server>();

/** No worker may reach this server, where it could approve its own requests or speak for another worker. */
export function keepWorkersFrom(server: Server): void {
  ownServers.add(server);
  server.once("close", () => ownServers.delete(server));
}

export function isOwnPort(port: number): boolean {
  return [...ownServers].some((server) => (server.address() as AddressInfo | null)?.port === port);
}

/** Why a worker may not reach a host that has these addresses, if it may not. */
export function faultOf(addresses: LookupAddress[], port: number, isSpelledOut: boolean): string | undefined {
  const own = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
  const classes = addresses.map(({ address }) => classOf(address, own));
  if (classes.includes("local") && isOwnPort(port)) return OWN_PORT;
  return isSpelledOut || classes.every((each) => each === "public") ? undefined : NOT_PUBLIC;
}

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
