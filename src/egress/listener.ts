import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { ignore } from "../async/waiting.ts";
import type { Connection } from "../environments/environment.ts";
import { GIT_PATH } from "../launch/git/origin.ts";
import { MCP_PATH } from "../launch/house-rules.ts";
import { PROXY_URL } from "../launch/network.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Share } from "../users/shares.ts";
import { keepWorkersFrom } from "./addresses.ts";
import { Sockets, TOO_MANY_CONNECTIONS } from "./sockets.ts";

const TIMEOUTS = {
  headersTimeout: 10_000,
  requestTimeout: 300_000,
  keepAliveTimeout: 120_000,
  connectionsCheckingInterval: 5_000,
};
/** For a connection on which no byte moves. A model may think for ten minutes before it answers. */
const IDLE_TIMEOUT = 900_000;
/** Where the model APIs' clients put their key. */
export const KEY_HEADERS = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

export interface Services {
  /** For a request that names only a path, and carries the worker's key. */
  model?: { request(request: IncomingMessage, response: ServerResponse, key: string): Promise<void> };
  /** The same, for a path under `MCP_PATH`. */
  mcp?: Services["model"];
  /** The same, for a path under `GIT_PATH`. */
  git?: Services["model"];
  /** Proxy clients send no key, so give this only to a listener in the worker's own network namespace. */
  forward?: {
    /** A request for an absolute URL. */
    request(request: IncomingMessage, response: ServerResponse): Promise<void>;
    connect(request: IncomingMessage, socket: Socket, head: Buffer): Promise<void>;
  };
}

/** One worker's way out: an HTTP server that lives as long as the worker does. */
export class Listener {
  /** The worker's stand-in keys start with this. On a shared loopback, it tells this worker from anyone else. */
  readonly key = `acp-gateway-${randomBytes(24).toString("hex")}`;
  private readonly server = createServer(TIMEOUTS);
  readonly sockets: Sockets;
  private hasAccepted = false;
  private isClosed = false;

  constructor(
    share: Share,
    private readonly services: Services,
  ) {
    this.sockets = new Sockets(share);
    this.server.timeout = IDLE_TIMEOUT;
    this.server.on("connection", (socket) => {
      // Node takes its own handlers off a socket that becomes a tunnel.
      socket.on("error", ignore).on("timeout", () => socket.destroy());
      this.sockets.add(socket);
    });
    this.server.on("request", (request, response) => {
      this.onRequest(request, response).catch((error) => fail(request.socket, error));
    });
    this.server.on("connect", (request, _socket, head) => {
      this.onConnect(request, head).catch((error) => fail(request.socket, error));
    });
    // A failed accept, as when descriptors run out, must not end the gateway.
    this.server.on("error", logIfFault);
  }

  /** Serves on a free port of the gateway's own loopback, and gives that port. */
  async listen(): Promise<number> {
    keepWorkersFrom(this.server);
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    return (this.server.address() as AddressInfo).port;
  }

  /** Serves a connection that was accepted elsewhere, as in the worker's network namespace. */
  accept(connection: Connection): void {
    if (this.isClosed) return void connection.destroy();
    // Node starts to watch for slow requests at this event.
    if (!this.hasAccepted) this.server.emit("listening");
    this.hasAccepted = true;
    this.server.emit("connection", connection);
  }

  /** Cuts every connection, and with it whatever was being done for it. */
  close(): void {
    this.isClosed = true;
    this.server.close();
    this.sockets.destroy();
  }

  private async onRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { model, mcp, git, forward } = this.services;
    // A client that cannot read a port in NO_PROXY sends its model calls as it would send any other.
    if (request.url?.startsWith(`${PROXY_URL}/`)) request.url = request.url.slice(PROXY_URL.length);
    const keyed = request.url?.startsWith(MCP_PATH) ? mcp : request.url?.startsWith(GIT_PATH) ? git : model;
    const service = request.url?.startsWith("/") ? this.hasKey(request) && keyed : forward;
    if (!service)
      return refuseRequest(
        response,
        401,
        "This port serves one worker's model calls, and needs that worker's key.",
      );
    if (!this.sockets.claim(request.socket)) return refuseRequest(response, 429, TOO_MANY_CONNECTIONS);
    if (!response.socket) await this.sockets.waitInLine(response);
    if (!request.socket.destroyed) await service.request(request, response, this.key);
  }

  private async onConnect(request: IncomingMessage, head: Buffer): Promise<void> {
    const { forward } = this.services;
    const { socket } = request;
    if (!forward) return refuseTunnel(socket, 405, "This port serves only model calls.");
    if (!this.sockets.claim(socket)) return refuseTunnel(socket, 429, TOO_MANY_CONNECTIONS);
    await forward.connect(request, socket, head);
  }

  private hasKey({ headers }: IncomingMessage): boolean {
    const key = Buffer.from(this.key);
    return KEY_HEADERS.some((name) => {
      const given = Buffer.from(String(headers[name]).replace(/^Bearer /i, "")).subarray(0, key.length);
      return given.length === key.length && timingSafeEqual(given, key);
    });
  }
}

export function refuseRequest(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { "content-type": "text/plain", connection: "close" }).end(`${text}\n`);
}

/** Answers a CONNECT, for which Node gives no response object. */
export function refuseTunnel(socket: Socket, status: number, text: string): void {
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-type: text/plain\r\nconnection: close`;
  socket.write(`${head}\r\ncontent-length: ${Buffer.byteLength(text) + 1}\r\n\r\n${text}\n`);
  socket.destroySoon();
}

function fail(socket: Socket, error: unknown): void {
  logIfFault(error);
  socket.destroy();
}
