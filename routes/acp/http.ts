import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import type { FastifyReply, FastifyRequest } from "fastify";
import type { Gateway } from "../../src/gateway.ts";
import { errorText } from "../../src/rpc/message.ts";
import { ignore } from "../../src/rpc/waiting.ts";
import { pipeEvents } from "../pipe-events.ts";
import { Problem } from "../problem.ts";
import { onRevoked } from "../revocation.ts";
import { agentInQuery } from "../rpc/naming.ts";
import { Refused, readMessage } from "../rpc/read-message.ts";
import { Door } from "./door.ts";

const CONNECTION_HEADER = "acp-connection-id";
const MAX_BUFFERED_BYTES = 2 ** 20;
const PASSED_HEADERS = ["accept", "content-type", CONNECTION_HEADER, "acp-session-id"];

/** The name under which other nodes find the connection. No client can choose one with a space. */
export function storedNameIn({ headers }: FastifyRequest): string | undefined {
  const id = headers[CONNECTION_HEADER];
  return id === undefined ? undefined : `acp ${String(id).slice(0, 200)}`;
}

/** The Streamable HTTP form of `/acp`. */
export class AcpOverHttp {
  private readonly server: AcpServer;
  private readonly doors = new Map<unknown, { door: Door; streams: number }>();

  constructor(private readonly gateway: Gateway) {
    this.server = new AcpServer({
      agent: { connect() {} },
      maxBufferedBytes: MAX_BUFFERED_BYTES,
      maxOutputStallMs: gateway.config.timeouts.connection,
    });
  }

  async handle(request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply | undefined> {
    const id = request.headers[CONNECTION_HEADER];
    const known = this.doors.get(id);
    if (id !== undefined && known?.door.connection.user.name !== request.user.name) {
      throw new Problem(404, "There is no such connection. Send initialize, without an Acp-Connection-Id.");
    }
    const message = request.method === "POST" ? readMessage(String(request.body ?? "")) : undefined;
    if (message instanceof Refused) {
      if (!known) throw message.refusal;
      known.door.connection.outbox.addNote(errorText(message.id, message.refusal));
      return reply.code(202).send();
    }
    const headers = PASSED_HEADERS.flatMap((name) =>
      request.headers[name] ? [[name, String(request.headers[name])] as [string, string]] : [],
    );
    const asked = new Request("http://gateway/acp", {
      method: request.method,
      headers,
      body: message && JSON.stringify({ jsonrpc: "2.0", ...message }),
    });
    const isOpening = !known && message?.method === "initialize";
    const response = await (isOpening ? this.open(request, asked) : this.server.handleRequest(asked));
    if (!response.ok) throw new Problem(response.status, await response.text());
    if (!known || request.method !== "GET") return reply.send(response);
    await this.stream(known, response, request, reply);
    return undefined;
  }

  private async open(request: FastifyRequest, asked: Request): Promise<Response> {
    const { connections, store, cluster } = this.gateway;
    const { user } = request;
    const door = new Door(connections.open(user, agentInQuery(request)));
    const response = await this.server.handleRequest(asked, { agent: door });
    const id = response.headers.get(CONNECTION_HEADER);
    if (id === null) door.end();
    else {
      this.doors.set(id, { door, streams: 0 });
      if (cluster) await store.connections.create(user.name, `acp ${id}`, {});
      void door.connection.closed.then(() => {
        this.doors.delete(id);
        if (cluster) store.connections.delete(user.name, `acp ${id}`).catch(ignore);
      });
    }
    return response;
  }

  /** The client counts as there while any of its streams is open. */
  private async stream(
    known: { door: Door; streams: number },
    response: Response,
    request: FastifyRequest,
    reply: FastifyReply,
  ): Promise<void> {
    const { door } = known;
    const stopWatching = onRevoked(this.gateway, request, () => door.end());
    if (known.streams++ === 0) door.connection.openStream(door);
    await pipeEvents(response, reply);
    stopWatching();
    if (--known.streams === 0) door.connection.onStreamClosed(door);
  }
}
