import { createHmac, timingSafeEqual } from "node:crypto";
import type { FastifyRequest } from "fastify";
import type { Cluster } from "../../src/cluster/cluster.ts";
import { messageOf } from "../../src/rpc/errors.ts";
import { Problem } from "../problem.ts";

export const FORWARDED_HEADER = "x-acp-forwarded";
/** The request was meant for a node that has since left this address. */
export const MISDIRECTED = 421;
const TIMEOUT = 20_000;

type PeerAnswer<Body> = { node: string; body: Body } | { node: string; failure: string };

/** Sends a request with no body on to every other node, unless it has come from one. */
export function askPeers<Body>(
  cluster: Cluster | undefined,
  request: FastifyRequest,
  path = request.routeOptions.url ?? "",
): Promise<PeerAnswer<Body>[]> {
  if (!cluster || hopsOf(cluster, request) > 0) return Promise.resolve([]);
  // One that drains still serves its turns and sockets.
  const peers = cluster.lease.peers.filter(({ url }) => url !== "");
  const answers = peers.map(async ({ id, url: node }) => {
    const headers = {
      [FORWARDED_HEADER]: sign(cluster, request, id, 1),
      ...(request.token && { authorization: `Bearer ${request.token}` }),
    };
    try {
      const init = { method: request.method, headers, signal: AbortSignal.timeout(TIMEOUT) };
      const response = await fetch(new URL(path, node), init);
      const body = (await response.json()) as Body & { detail: string };
      return response.ok ? { node, body } : { node, failure: body.detail };
    } catch (error) {
      return { node, failure: `It did not answer (${messageOf(error)}).` };
    }
  });
  return Promise.all(answers);
}

/** A line for each node that failed. */
export function failuresIn(answers: PeerAnswer<unknown>[]): string[] {
  return answers.flatMap((answer) => ("failure" in answer ? `On ${answer.node}: ${answer.failure}` : []));
}

/** Says that a node sent this request, for this user, to that node. The user's own token travels too. */
export function sign({ secret }: Cluster, request: FastifyRequest, target: string, hops: number): string {
  const signed = JSON.stringify([target, hops, request.user.name, request.method]);
  return `${target} ${hops} ${createHmac("sha256", secret).update(signed).digest("base64url")}`;
}

/** How many nodes have passed this request on. */
export function hopsOf(cluster: Cluster, request: FastifyRequest): number {
  const header = request.headers[FORWARDED_HEADER];
  if (header === undefined) return 0;
  const [target = "", hops] = String(header).split(" ");
  const given = Buffer.from(String(header));
  const expected = Buffer.from(sign(cluster, request, target, Number(hops)));
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) {
    throw new Problem(403, `Only a node of this cluster may send ${FORWARDED_HEADER}. Leave it out.`);
  }
  if (target !== cluster.node) throw new Problem(MISDIRECTED, "The node that this was meant for has gone.");
  return Number(hops);
}
