import type { FastifyRequest } from "fastify";
import { Problem } from "../problem.ts";

export const CONNECTION_HEADER = "x-acp-connection-id";
export const RETRY_HEADER = "x-acp-retry";

export type RpcRequest = FastifyRequest<{
  Params: { id?: string };
  Body: string | undefined;
}>;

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
