import type { FastifyReply, FastifyRequest } from "fastify";
import { CONNECTION_HEADER } from "../../client/wire.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Problem } from "../problem.ts";
import type { Pairings } from "./pairing.ts";

export type RpcRequest = FastifyRequest<{
  Params: { id?: string };
  Body: string | undefined;
}>;

/** One HTTP request to /v2/rpc, with all that its handler needs. */
export interface RpcExchange {
  gateway: Gateway;
  pairings: Pairings;
  /** The connection id, if the client sent one. */
  name: string | undefined;
  request: RpcRequest;
  reply: FastifyReply;
}

/** The connection id in the path or the header, if there is one. */
export function nameIn({ params, headers }: RpcRequest): string | undefined {
  if (headers["x-acp-agent"] !== undefined) {
    throw new Problem(
      400,
      'The x-acp-agent header is gone. Name the agent in _meta["sandboxagent.dev"].agent of initialize or session/new, or with ?agent=.',
    );
  }
  const name = params.id ?? headers[CONNECTION_HEADER];
  if (name === undefined || (typeof name === "string" && /^[!-~]{1,200}$/.test(name))) return name;
  throw new Problem(400, "A connection id is 1 to 200 visible ASCII characters, such as a UUID.");
}

export function agentInQuery({ query }: FastifyRequest): string | undefined {
  return [(query as { agent?: string | string[] }).agent].flat()[0];
}
