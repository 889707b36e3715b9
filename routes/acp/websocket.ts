import type { IncomingMessage } from "node:http";
import { AcpServer, type PreparedWebSocketUpgrade } from "@agentclientprotocol/sdk/experimental/server";
import type { FastifyRequest } from "fastify";
import type { WebSocket } from "ws";
import type { Gateway } from "../../src/gateway.ts";
import { onRevoked } from "../revocation.ts";
import { agentInQuery } from "../rpc/naming.ts";
import { Door } from "./door.ts";
import { GuardedSocket, SOCKET_BUFFER_LIMIT } from "./socket.ts";

/** The WebSocket form of `/acp`. */
export class AcpSockets {
  private readonly server: AcpServer;
  private readonly upgrades = new WeakMap<IncomingMessage, PreparedWebSocketUpgrade>();

  constructor(private readonly gateway: Gateway) {
    this.server = new AcpServer({
      agent: { connect() {} },
      maxBufferedBytes: SOCKET_BUFFER_LIMIT,
      maxOutputStallMs: gateway.config.timeouts.connection,
    });
  }

  /** Before the handshake, so that a refusal is still an HTTP error and the answer can name the connection. */
  prepare(request: FastifyRequest): void {
    const connection = this.gateway.connections.open(request.user, agentInQuery(request));
    const door: Door = new Door(connection, () => connection.openStream(door));
    const upgrade = this.server.prepareWebSocketUpgrade({ agent: door });
    const stopWatching = onRevoked(this.gateway, request, () => connection.close());
    this.upgrades.set(request.raw, upgrade);
    request.raw.socket.once("close", () => {
      stopWatching();
      upgrade.reject();
      connection.close();
    });
  }

  headersFor(request: IncomingMessage): string[] {
    const upgrade = this.upgrades.get(request);
    return upgrade ? [`Acp-Connection-Id: ${upgrade.connectionId}`] : [];
  }

  accept(socket: WebSocket, { raw }: FastifyRequest): void {
    this.upgrades
      .get(raw)
      ?.accept(new GuardedSocket(socket, raw.socket, this.gateway.config.timeouts.connection));
  }
}
