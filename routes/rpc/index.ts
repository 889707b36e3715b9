import type { FastifyInstance } from "fastify";
import type { Gateway } from "../../src/gateway.ts";
import type { Address } from "../cluster/forwarding.ts";
import { Problem } from "../problem.ts";
import { CONNECTION_HEADER, nameIn, type RpcRequest } from "./naming.ts";
import { post } from "./post.ts";
import { keepBodiesAsText } from "./read-message.ts";
import { stream } from "./stream.ts";
import { MOMENT, Rooms } from "./unnamed.ts";

const PATHS = ["/v2/rpc", "/v1/rpc", "/v1/acp/:id"];

/** JSON-RPC in POST bodies, and one event stream back. */
export async function rpcRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  const rooms = new Rooms();
  keepBodiesAsText(app);
  if (gateway.cluster) {
    const { forwardToHolders } = await import("../cluster/forwarding.ts");
    forwardToHolders(app, gateway, gateway.cluster, (request) => addressOf(request as RpcRequest));
  }

  for (const path of PATHS) {
    app.post(path, (request: RpcRequest, reply) => post(gateway, rooms, request, reply));
    app.get(path, { exposeHeadRoute: false }, (request: RpcRequest, reply) =>
      stream(gateway, rooms, request, reply),
    );
    app.delete(path, async (request: RpcRequest, reply) => {
      const name = nameIn(request);
      if (name === undefined) void rooms.peek(request.user.name, request.ip)?.leave();
      else (await gateway.connections.find(request.user, name))?.close();
      return reply.code(204).send();
    });
  }
}

function addressOf(request: RpcRequest): Address {
  const name = nameIn(request);
  if (name !== undefined || request.method !== "GET") {
    // A client's first GET may be ahead of its `initialize`, which may go to another node.
    return { name, isAdoptable: true, patience: request.method === "GET" ? MOMENT : 0 };
  }
  throw new Problem(
    400,
    `With several nodes, a stream needs a connection id. Send one in ${CONNECTION_HEADER}.`,
  );
}
