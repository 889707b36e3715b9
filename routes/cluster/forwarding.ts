import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { proxyFetch } from "httpxy";
import { RETRY_HEADER } from "../../client/wire.ts";
import { endsWithin, ignore } from "../../src/async/waiting.ts";
import type { Cluster } from "../../src/cluster/cluster.ts";
import type { Gateway } from "../../src/gateway.ts";
import type { User } from "../../src/users/user.ts";
import { pipeEvents } from "../event-stream.ts";
import { FORWARDED_HEADER, hopsOf, MISDIRECTED, sign } from "./peers.ts";

const MAX_HOPS = 3;
const RETRY_PAUSE = 200;
const ARRIVAL_POLL = 20;
const LAST_ANSWERS_GRACE = 2000;
const HOP_BY_HOP = /^(connection|keep-alive|transfer-encoding|content-length|expect|upgrade|te)$/;

/** The connection that a request is for. */
export interface Address {
  /** Undefined when the request opens a connection, and leaves the naming to the gateway. */
  name: string | undefined;
  /** How long to wait for a connection that no node has yet. */
  patience?: number;
  /** Another node can carry it on when its own has gone. */
  isAdoptable: boolean;
}

interface Peer {
  id: string;
  url: string;
}

interface Relayed {
  node: string;
  isStream: boolean;
  /** Gives up on the node. */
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
  const { streams, store } = gateway;
  const { lease } = cluster;
  const inFlight = new Set<Relayed>();

  // A paused node keeps its sockets open, so only its lease shows that it has gone.
  const watch = setInterval(() => {
    const live = new Set(lease.peers.map((peer) => peer.id));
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
    await lease.settled();
    const start = Date.now();
    while (Date.now() - start < lease.duration * 1.5 && !reply.raw.closed) {
      // With the database down, the route itself says so, in the form that its clients expect.
      const node = await destination(request.user, address).catch(() => "here" as const);
      if (node === "here") return;
      if (node === "nowhere") {
        if (Date.now() - start >= (address.patience ?? 0)) return;
        await sleep(ARRIVAL_POLL);
        continue;
      }
      if (await send(request, reply, node, hops + 1)) return reply;
      // It may have arrived all the same, so whichever node takes it next, this one included, must be told.
      request.headers[RETRY_HEADER] = "1";
      await sleep(RETRY_PAUSE);
    }
  });

  async function destination(user: User, { name, isAdoptable }: Address): Promise<Peer | "here" | "nowhere"> {
    if (name !== undefined && streams.holds(user, name)) return "here";
    const holder = name === undefined ? undefined : await store.connections.holder(user.name, name);
    if (holder?.node && holder.node.id !== cluster.node) return holder.node;
    if (holder && !isAdoptable) return "here";
    const peers = cluster.servingPeers;
    if (gateway.draining && peers.length > 0) return peers[randomInt(peers.length)] ?? "here";
    if (name === undefined || !holder) return "nowhere";
    // Two nodes may try to adopt it at once, and the one that loses looks again.
    return (await streams.find(user, name)) ? "here" : destination(user, { name, isAdoptable: false });
  }

  async function send(request: FastifyRequest, reply: FastifyReply, node: Peer, hops: number) {
    if (!lease.peers.some((peer) => peer.id === node.id)) await lease.renew().catch(ignore);
    const stop = new AbortController();
    const leave = () => !reply.raw.writableEnded && stop.abort();
    reply.raw.on("close", leave);
    const done = relay(reply, node.url, sign(cluster, request, node.id, hops), stop.signal);
    const relayed = { node: node.id, isStream: request.method === "GET", stop, done };
    inFlight.add(relayed);
    return done.finally(() => {
      inFlight.delete(relayed);
      reply.raw.off("close", leave);
    });
  }
}

/** Passes a request to another node, and its response back. False if nothing came of it, so it can be sent again. */
async function relay(reply: FastifyReply, target: string, signature: string, signal: AbortSignal) {
  const { method, url, body, headers } = reply.request;
  const passed = Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name));
  const init = {
    method,
    signal,
    body: typeof body === "string" ? body : undefined,
    headers: { ...(Object.fromEntries(passed) as Record<string, string>), [FORWARDED_HEADER]: signature },
  };
  const response = await proxyFetch(target, `http://node${url}`, init).catch(ignore);
  if (!response) return false;
  if (response.headers.get("content-type")?.startsWith("text/event-stream")) {
    await pipeEvents(response, reply);
    return true;
  }
  const answer = await response.arrayBuffer().catch(ignore);
  if (!answer || response.status === MISDIRECTED) return false;
  await reply
    .code(response.status)
    .headers(Object.fromEntries(response.headers))
    .send(answer.byteLength > 0 ? Buffer.from(answer) : undefined);
  return true;
}
