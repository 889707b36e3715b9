import type { FastifyInstance, FastifyReply } from "fastify";
import { CONNECTION_HEADER } from "../../client/wire.ts";
import type { Gateway } from "../../src/gateway.ts";
import { readBodies } from "../bodies.ts";
import type { Address } from "../cluster/forwarding.ts";
import { Problem } from "../problem.ts";
import { get } from "./get.ts";
import { nameIn, type RpcExchange, type RpcRequest } from "./naming.ts";
import { PAIRING_TIMEOUT, Pairings } from "./pairing.ts";
import { post } from "./post.ts";

const PATHS = ["/v2/rpc", "/v1/rpc", "/v1/acp/:id"];

/** JSON-RPC in POST bodies, and one event stream back. */
export async function rpcRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  const pairings = new Pairings();
  readBodies(app);
  if (gateway.cluster) {
    const { forwardToHolders } = await import("../cluster/forwarding.ts");
    forwardToHolders(app, gateway, gateway.cluster, (request) => addressOf(request as RpcRequest));
  }

  const handle =
    (handler: (exchange: RpcExchange) => Promise<unknown>) =>
    async (request: RpcRequest, reply: FastifyReply) =>
      handler({ gateway, pairings, name: nameIn(request), request, reply });
  for (const path of PATHS) {
    app.post(path, handle(post));
    app.get(path, { exposeHeadRoute: false }, handle(get));
    app.delete(path, handle(close));
  }
}

async function close({ gateway, pairings, name, request, reply }: RpcExchange): Promise<FastifyReply> {
  if (name === undefined) void pairings.peek(request.user.name, request.ip)?.leave();
  else (await gateway.streams.find(request.user, name))?.connection.close();
  return reply.code(204).send();
}

function addressOf(request: RpcRequest): Address {
  const name = nameIn(request);
  if (name !== undefined || request.method !== "GET") {
    // A client's first GET may be ahead of its `initialize`, which may go to another node.
    return { name, isAdoptable: true, patience: request.method === "GET" ? PAIRING_TIMEOUT : 0 };
  }
  throw new Problem(
    400,
    `With several nodes, a stream needs a connection id. Send one in ${CONNECTION_HEADER}.`,
  );
}
