import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import websocket from "@fastify/websocket";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { MAX_MESSAGE_BYTES } from "../../client/wire.ts";
import type { Connection } from "../../src/connections/connection.ts";
import type { Gateway } from "../../src/gateway.ts";
import { readBodies } from "../bodies.ts";
import { AcpOverHttp, storedNameIn } from "./http.ts";
import { openForSocket, SocketSink } from "./websocket.ts";

const SUBPROTOCOL = "acp";
/** At shutdown, the time that the last messages have to leave before sockets are closed under them. */
const FLUSH_TIME = 50;

/** ACP's own transport, in both forms. */
export async function acpRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  const { connections, store, cluster } = gateway;
  const idleTimeout = () => gateway.config.timeouts.connection;
  const http = new AcpOverHttp(connections, cluster && store.connections, idleTimeout);
  const upgrading = new WeakMap<FastifyRequest, Connection>();
  readBodies(app);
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
  app.websocketServer.on("headers", (headers) => headers.push(`Acp-Connection-Id: ${randomUUID()}`));
  if (cluster) {
    const { forwardToHolders } = await import("../cluster/forwarding.ts");
    forwardToHolders(app, gateway, cluster, (request) =>
      request.ws ? undefined : { name: storedNameIn(request), isAdoptable: false },
    );
  }

  const schema = { summary: "ACP's own Streamable HTTP and WebSocket transport", tags: ["acp"] };
  const shared = { url: "/acp", schema, handler: http.handle.bind(http) };
  app.route({ ...shared, method: ["POST", "DELETE"] });
  app.route({
    ...shared,
    method: "GET",
    exposeHeadRoute: false,
    preHandler: async (request) =>
      void (request.ws && upgrading.set(request, openForSocket(connections, request))),
    wsHandler: (socket, request) => {
      const connection = upgrading.get(request);
      if (connection && connection.state !== "closed")
        new SocketSink(connection, socket, request, idleTimeout());
      else socket.close();
    },
  });
}
