import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { RETRY_HEADER } from "../../client/wire.ts";
import { endsWithin, ignore } from "../../src/async/waiting.ts";
import type { Cluster } from "../../src/cluster/cluster.ts";
import type { Gateway } from "../../src/gateway.ts";
import type { User } from "../../src/users/user.ts";
import { type Hop, relay } from "./relay.ts";
import { hopsOf } from "./signature.ts";

const MAX_HOPS = 3;
const RETRY_PAUSE = 200;
const ARRIVAL_POLL = 20;
const LAST_ANSWERS_GRACE = 2000;

/** The connection that a request is for. */
export interface Address {
  /** Undefined when the request opens a connection, and leaves the naming to the gateway. */
  name: string | undefined;
  /** How long to wait for a connection that no node has yet. */
  patience?: number;
  /** Another node can carry it on when its own has gone. */
  isAdoptable: boolean;
}

interface Relayed {
  node: string;
  isStream: boolean;
  stop: AbortController;
  done: Promise<boolean>;
}

/** Makes this scope's requests reach the node that holds their connection, whichever node they come to. */
export function forwardToHolders(
  app: FastifyInstance,
  gateway: Gateway,
  cluster: Cluster,
  addressOf: (request: FastifyRequest) => Address | undefined,
): void {
  const inFlight = new Set<Relayed>();

  // A paused node keeps its sockets open, so only its lease shows that it has gone.
  const watch = setInterval(() => {
    const live = new Set(cluster.lease.peers.map((peer) => peer.id));
    for (const { node, stop } of inFlight) if (!live.has(node)) stop.abort();
  }, RETRY_PAUSE).unref();

  app.addHook("preClose", async () => {
    clearInterval(watch);
    for (const { isStream, stop } of inFlight) if (isStream) stop.abort();
    await endsWithin(Promise.all([...inFlight].map(({ done }) => done)), LAST_ANSWERS_GRACE);
  });

  app.addHook("preHandler", async (request, reply) => {
    const hops = hopsOf(cluster, request);
    const address = addressOf(request);
    if (!address || hops >= MAX_HOPS) return;
    await cluster.lease.settled();
    const start = Date.now();
    while (Date.now() - start < cluster.lease.duration * 1.5 && !reply.raw.closed) {
      // With the database down, the route itself says so, in the form that its clients expect.
      const node = await destination(gateway, cluster, request.user, address).catch(() => "here" as const);
      if (node === "here") return;
      if (node === "nowhere") {
        if (Date.now() - start >= (address.patience ?? 0)) return;
        await sleep(ARRIVAL_POLL);
        continue;
      }
      if (await send(request, reply, { node, count: hops + 1 })) return reply;
      // It may have arrived all the same, so whichever node takes it next, this one included, must be told.
      request.headers[RETRY_HEADER] = "1";
      await sleep(RETRY_PAUSE);
    }
  });

  async function send(
    request: FastifyRequest,
    reply: FastifyReply,
    hop: Omit<Hop, "signal">,
  ): Promise<boolean> {
    if (!cluster.lease.peers.some((peer) => peer.id === hop.node.id))
      await cluster.lease.renew().catch(ignore);
    const stop = new AbortController();
    const leave = () => !reply.raw.writableEnded && stop.abort();
    reply.raw.on("close", leave);
    const done = relay(cluster, request, reply, { ...hop, signal: stop.signal });
    const relayed = { node: hop.node.id, isStream: request.method === "GET", stop, done };
    inFlight.add(relayed);
    return done.finally(() => {
      inFlight.delete(relayed);
      reply.raw.off("close", leave);
    });
  }
}

async function destination(
  gateway: Gateway,
  cluster: Cluster,
  user: User,
  { name, isAdoptable }: Address,
): Promise<Hop["node"] | "here" | "nowhere"> {
  const { streams, store, draining } = gateway;
  if (name !== undefined && streams.holds(user, name)) return "here";
  const holder = name === undefined ? undefined : await store.connections.holder(user.name, name);
  if (holder?.node && holder.node.id !== cluster.node) return holder.node;
  if (holder && !isAdoptable) return "here";
  const peers = cluster.servingPeers;
  if (draining && peers.length > 0) return peers[randomInt(peers.length)] ?? "here";
  if (name === undefined || !holder) return "nowhere";
  // Two nodes may try to adopt it at once, and the one that loses looks again.
  return (await streams.find(user, name))
    ? "here"
    : destination(gateway, cluster, user, { name, isAdoptable: false });
}
