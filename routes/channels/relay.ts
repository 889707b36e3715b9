import type { FastifyRequest } from "fastify";
import { WebSocket } from "ws";
import { CHANNEL_PROTOCOL, MAX_CHUNK_BYTES, WINDOW } from "../../client/channel/channel.ts";
import { ignore, onAbort, sleep } from "../../src/async/waiting.ts";
import type { Cluster } from "../../src/cluster/cluster.ts";
import type { OtherNode } from "../../src/cluster/lease.ts";
import { isRefusal, Refusal } from "../../src/rpc/errors.ts";
import type { Session } from "../../src/sessions/session.ts";
import { FORWARDED_HEADER, hopsOf, sign } from "../cluster/peers.ts";
import type { ChannelSocket } from "./socket.ts";

const MAX_HOPS = 3;
const RETRY_PAUSE = 200;
const HANDSHAKE_TIMEOUT = 5000;
const LEASE_POLL = 1000;
const MAX_UNSENT_BYTES = 2 * WINDOW * MAX_CHUNK_BYTES;

/**
 * Passes a channel on to the node that holds its session, since taking the session would end what runs in its
 * environment. False if this node is to serve it. With `claims`, this node takes a session that none holds.
 */
export async function relayToHolder(
  cluster: Cluster,
  request: FastifyRequest,
  socket: ChannelSocket,
  { session, claims }: { session: Session; claims: boolean },
): Promise<boolean> {
  const hops = hopsOf(cluster, request);
  await cluster.lease.settled();
  const deadline = Date.now() + cluster.lease.duration * 1.5;
  while (!session.log.writer) {
    socket.ended.throwIfAborted();
    const holder = await cluster.holderOf(session.id);
    if (!holder && (!claims || (await claim(session)))) break;
    if (holder && hops < MAX_HOPS && (await relay(cluster, request, socket, holder, hops + 1))) return true;
    if (Date.now() > deadline) throw holderLost();
    await sleep(RETRY_PAUSE);
  }
  return false;
}

/** False if another node was first. */
function claim({ log }: Session): Promise<boolean> {
  return log.claim(null).then(
    () => true,
    (error: unknown) => (isRefusal(error, "session_busy") ? false : Promise.reject(error)),
  );
}

/** False if the node did not take it. Flow control runs from end to end, so little waits here. */
function relay(
  cluster: Cluster,
  request: FastifyRequest,
  socket: ChannelSocket,
  node: OtherNode,
  hops: number,
) {
  const headers = {
    [FORWARDED_HEADER]: sign(cluster, request, node.id, hops),
    ...(request.token && { authorization: `Bearer ${request.token}` }),
  };
  const { pathname, search } = new URL(request.url, "http://node");
  const url = new URL(pathname + search, node.url);
  const holder = new WebSocket(url, CHANNEL_PROTOCOL, { headers, handshakeTimeout: HANDSHAKE_TIMEOUT });
  const watch = onAbort(socket.ended, () => holder.terminate());
  holder.on("error", ignore);
  holder.on("message", (data: Buffer, isBinary) => socket.transmit(isBinary ? data : data.toString()));
  return new Promise<boolean>((resolve) => {
    holder.on("close", () => {
      watch[Symbol.dispose]();
      resolve(false);
    });
    holder.on("open", () => {
      socket.onMessage = (message) =>
        holder.bufferedAmount > MAX_UNSENT_BYTES ? holder.terminate() : holder.send(message);
      // A paused node keeps its sockets open, so only its lease shows that it has gone.
      const isLive = () => cluster.lease.peers.some(({ id }) => id === node.id);
      const poll = setInterval(() => isLive() || holder.terminate(), LEASE_POLL);
      holder.on("close", (code) => {
        clearInterval(poll);
        if (code === 1000) socket.close();
        else socket.fail(holderLost());
      });
      resolve(true);
    });
  });
}

function holderLost(): Refusal {
  return new Refusal(
    "environment_closed",
    "The node that holds this session does not answer. Try again shortly.",
  );
}
