import type { FastifyReply, FastifyRequest } from "fastify";
import { proxyFetch } from "httpxy";
import { ignore } from "../../src/async/waiting.ts";
import type { Cluster } from "../../src/cluster/cluster.ts";
import { pipeEvents } from "../pipe-events.ts";
import { FORWARDED_HEADER, MISDIRECTED, sign } from "./signature.ts";

const HOP_BY_HOP = /^(connection|keep-alive|transfer-encoding|content-length|expect|upgrade|te)$/;

export interface Hop {
  node: { id: string; url: string };
  count: number;
  /** Gives up on the node. */
  signal: AbortSignal;
}

/** Passes a request to another node, and its response back. False if nothing came of it, so it can be sent again. */
export async function relay(
  cluster: Cluster,
  request: FastifyRequest,
  reply: FastifyReply,
  hop: Hop,
): Promise<boolean> {
  const { method, url, body } = request;
  const headers = Object.entries(request.headers).filter(([name]) => !HOP_BY_HOP.test(name));
  const init = {
    method,
    signal: hop.signal,
    body: typeof body === "string" ? body : undefined,
    headers: {
      ...(Object.fromEntries(headers) as Record<string, string>),
      [FORWARDED_HEADER]: sign(cluster, request, hop.node.id, hop.count),
    },
  };
  const response = await proxyFetch(hop.node.url, `http://node${url}`, init).catch(ignore);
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
