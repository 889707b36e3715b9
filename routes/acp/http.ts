import type { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import type { FastifyReply, FastifyRequest } from "fastify";
import { ACP } from "../../client/methods.ts";
import type { Connections } from "../../src/connections/connections.ts";
import { logIfFault } from "../../src/rpc/errors.ts";
import { errorText, fieldsOf } from "../../src/rpc/message.ts";
import type { ConnectionTable } from "../../src/store/tables/connections.ts";
import { pipeEvents } from "../event-stream.ts";
import { Problem } from "../problem.ts";
import { agentInQuery, Refused, readMessage } from "../read-message.ts";
import { joinTrace } from "../trace-context.ts";
import { SdkAdapter } from "./sdk-adapter.ts";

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
  private server?: Promise<AcpServer>;
  private readonly adapters = new Map<unknown, SdkAdapter>();

  constructor(
    private readonly connections: Connections,
    /** Where other nodes look a connection up. A single node has none. */
    private readonly records: ConnectionTable | undefined,
    private readonly idleTimeout: () => number,
  ) {}

  async handle(request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply | undefined> {
    this.server ??= this.loadServer();
    const server = await this.server;
    const id = request.headers[CONNECTION_HEADER];
    const known = this.adapters.get(id);
    const connection = known?.connection;
    if (id !== undefined && connection?.user.name !== request.user.name) {
      throw new Problem(404, "There is no such connection. Send initialize, without an Acp-Connection-Id.");
    }
    const message = request.method === "POST" ? readMessage(String(request.body ?? "")) : undefined;
    if (message instanceof Refused) {
      if (!connection) throw message.refusal;
      connection.outbox.addNote(errorText(message.id, message.refusal));
      return reply.code(202).send();
    }
    if (message) joinTrace(message, request.headers);
    // The SDK's client opens no stream for a child session, so it would never hear a subagent.
    if (message?.method === ACP.initialize) delete fieldsOf(message.params?.clientCapabilities).subagents;
    const headers = PASSED_HEADERS.flatMap((name) =>
      request.headers[name] ? [[name, String(request.headers[name])] as [string, string]] : [],
    );
    const asked = new Request("http://gateway/acp", {
      method: request.method,
      headers,
      body: message && JSON.stringify({ jsonrpc: "2.0", ...message }),
    });
    const isOpening = !known && message?.method === ACP.initialize;
    const response = await (isOpening ? this.open(server, request, asked) : server.handleRequest(asked));
    if (!response.ok) throw new Problem(response.status, await response.text());
    if (!known || request.method !== "GET") return reply.send(response);
    const stopWatching = request.bearer.whileTokenHolds(known.connection, () => known.end());
    await known.whileStreaming(pipeEvents(response, reply));
    stopWatching();
    return undefined;
  }

  /** At the first request, since most clients use another route. */
  private async loadServer(): Promise<AcpServer> {
    const { AcpServer } = await import("@agentclientprotocol/sdk/experimental/server");
    return new AcpServer({
      agent: { connect() {} },
      maxBufferedBytes: MAX_BUFFERED_BYTES,
      maxOutputStallMs: this.idleTimeout(),
    });
  }

  private async open(server: AcpServer, request: FastifyRequest, asked: Request): Promise<Response> {
    const { connections, records } = this;
    const { user } = request;
    const connection = connections.open({ user, agent: agentInQuery(request) });
    const adapter = new SdkAdapter(connection);
    const response = await server.handleRequest(asked, { agent: adapter });
    const id = response.headers.get(CONNECTION_HEADER);
    if (id === null) adapter.end();
    else {
      this.adapters.set(id, adapter);
      if (records) await records.create(user.name, `acp ${id}`, {});
      void connection.closed.then(() => {
        this.adapters.delete(id);
        records?.delete(user.name, `acp ${id}`).catch(logIfFault);
      });
    }
    return response;
  }
}
