import { setTimeout as sleep } from "node:timers/promises";
import websocket from "@fastify/websocket";
import type { FastifyInstance } from "fastify";
import type { Gateway } from "../../src/gateway.ts";
import { MAX_MESSAGE_BYTES } from "../../src/rpc/limits.ts";
import { keepBodiesAsText } from "../rpc/read-message.ts";
import { AcpOverHttp, storedNameIn } from "./http.ts";
import { AcpSockets } from "./websocket.ts";

const SUBPROTOCOL = "acp";
/** At shutdown, the time that the SDK has to pass on the last messages before sockets are closed under it. */
const FLUSH_TIME = 50;

/** ACP's own transport, in both forms. */
export async function acpRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  const http = new AcpOverHttp(gateway);
  const sockets = new AcpSockets(gateway);
  keepBodiesAsText(app);
  await app.register(websocket, {
    // The other subprotocol that a browser offers is its token, which must not be sent back.
    options: {
      maxPayload: MAX_MESSAGE_BYTES,
      handleProtocols: (offered) => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
    },
    errorHandler: (_error, socket) => socket.close(),
    async preClose() {
      await sleep(FLUSH_TIME);
      for (const socket of app.websocketServer.clients) socket.terminate();
    },
  });
  app.websocketServer.on("headers", (headers, request) => headers.push(...sockets.headersFor(request)));
  if (gateway.cluster) {
    const { forwardToHolders } = await import("../cluster/forwarding.ts");
    forwardToHolders(app, gateway, gateway.cluster, (request) =>
      request.ws ? undefined : { name: storedNameIn(request), isAdoptable: false },
    );
  }

  const schema = { summary: "ACP's own Streamable HTTP and WebSocket transport", tags: ["acp"] };
  app.route({
    method: ["POST", "DELETE"],
    url: "/acp",
    schema,
    handler: (request, reply) => http.handle(request, reply),
  });
  app.route({
    method: "GET",
    url: "/acp",
    schema,
    exposeHeadRoute: false,
    preHandler: async (request) => (request.ws ? sockets.prepare(request) : undefined),
    handler: (request, reply) => http.handle(request, reply),
    wsHandler: (socket, request) => sockets.accept(socket, request),
  });
}
