import { createHmac, timingSafeEqual } from "node:crypto";
import type { FastifyRequest } from "fastify";
import type { Cluster } from "../../src/cluster/cluster.ts";
import { Problem } from "../problem.ts";

export const FORWARDED_HEADER = "x-acp-forwarded";
/** The request was meant for a node that has since left this address. */
export const MISDIRECTED = 421;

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
