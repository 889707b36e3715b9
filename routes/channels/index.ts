import type { FastifyReply, FastifyRequest } from "fastify";
import { type WebSocket, WebSocketServer } from "ws";
import { z } from "zod";
import { CHANNEL_PROTOCOL, MAX_CHUNK_BYTES } from "../../client/channel/channel.ts";
import { endsWithin } from "../../src/async/waiting.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import { channelsDrained, shuttingDown } from "../../src/sessions/refusals.ts";
import type { Session } from "../../src/sessions/session.ts";
import { hopsOf } from "../cluster/peers.ts";
import { Problem } from "../problem.ts";
import { Ownership } from "../rest/ownership.ts";
import { idParams, type TypedApp } from "../rest/schemas.ts";
import { relayToHolder } from "./relay.ts";
import { cells, serveConnection, serveForward, serveShell } from "./serve.ts";
import { ChannelSocket } from "./socket.ts";

/** How many of each a user may have open on a node. */
const LIMITS = { shells: 16, forwards: 32, "forwarded connections": 128 };
/** At shutdown, the time that the last messages have to leave before sockets are closed under them. */
const FLUSH_TIME = 200;

type Kind = keyof typeof LIMITS;
type SessionRequest = FastifyRequest & { params: { id: string } };

const description = `A WebSocket with the subprotocol ${CHANNEL_PROTOCOL}, for the session's owner. docs/api.md has its messages.`;
const described = { description, response: { 101: z.null().describe("The WebSocket is open") } };
const PORT = "write a port from 1 to 65535";

const shell = {
  ...described,
  summary: "Open a shell in the session's environment: on a terminal of this size or, with none, on pipes",
  params: idParams,
  querystring: z
    .strictObject({ columns: cells.optional(), rows: cells.optional() })
    .refine(({ columns, rows }) => !columns === !rows, "give both columns and rows, or neither"),
};
const forward = {
  ...described,
  summary: "Open a forward to a port in the session's environment",
  params: idParams,
  querystring: z.strictObject({ port: z.coerce.number(PORT).int(PORT).min(1, PORT).max(65_535, PORT) }),
};
const connection = {
  ...described,
  summary: "Open one TCP connection of a forward",
  params: idParams.extend({ forward: z.string().describe("From the forward's ready message") }),
};

/** Shells and forwards. */
export async function channelRoutes(app: TypedApp, { gateway }: { gateway: Gateway }): Promise<void> {
  const { sessions, credentials, audit, cluster } = gateway;
  const ownership = new Ownership(sessions, credentials.accounts, audit);
  const open = new Map<WebSocket, ChannelSocket>();
  const counts = new Map<string, number>();
  // The plugin that /acp registers sends every upgrade through the router. Its own server takes far larger messages.
  const server = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: 1 + MAX_CHUNK_BYTES,
    handleProtocols: (offered) => offered.has(CHANNEL_PROTOCOL) && CHANNEL_PROTOCOL,
  });

  // Node no longer looks after the socket of an upgrade, even one that is refused.
  app.addHook("onResponse", async (request) => void (isUpgrade(request) && request.socket.destroy()));
  app.addHook("preClose", async () => {
    const closed = [...open.keys()].map((socket) => new Promise((done) => socket.once("close", done)));
    for (const channel of open.values()) channel.fail(channelsDrained());
    await endsWithin(Promise.all(closed), FLUSH_TIME);
    for (const socket of open.keys()) socket.terminate();
  });

  const options = { exposeHeadRoute: false, attachValidation: true, config: { refusesWorkers: true } };
  app.get("/v2/sessions/:id/shell", { ...options, schema: shell }, (request, reply) => {
    const { columns, rows } = request.query;
    const size = columns && rows ? { columns, rows } : undefined;
    return accept("shells", request, reply, (socket, session) => serveShell(socket, session, size));
  });
  app.get("/v2/sessions/:id/forward", { ...options, schema: forward }, (request, reply) =>
    accept("forwards", request, reply, (socket, session) =>
      serveForward(socket, session, request.query.port),
    ),
  );
  // Only whoever opened the forward knows its id, so the slow look at who is calling is not repeated.
  app.get(
    "/v2/sessions/:id/forward/:forward",
    { exposeHeadRoute: false, schema: connection },
    (request, reply) =>
      accept("forwarded connections", request, reply, (socket, session) =>
        serveConnection(socket, session, request.params.forward),
      ),
  );

  /** What is refused after the handshake is told in a message, which a page can read. */
  async function accept(
    kind: Kind,
    request: SessionRequest,
    reply: FastifyReply,
    serve: (socket: ChannelSocket, session: Session) => Promise<void>,
  ): Promise<void> {
    const takesHold = kind !== "forwarded connections";
    const isRelayed = cluster !== undefined && hopsOf(cluster, request) > 0;
    if (takesHold && !isRelayed) gateway.rates.take(request.user);
    const session = await ownership.ownSessionOf(request);
    if (request.validationError) throw request.validationError;
    if (!isUpgrade(request))
      throw new Problem(
        426,
        "This route needs a WebSocket. A proxy in front of the gateway must pass upgrades.",
      );
    reply.hijack();
    server.handleUpgrade(request.raw, request.socket, Buffer.alloc(0), async (native) => {
      const socket = new ChannelSocket(native, request);
      open.set(native, socket);
      native.once("close", () => open.delete(native));
      try {
        if (takesHold && gateway.draining) throw shuttingDown();
        count(kind, request.user.name, native);
        if (cluster && (await relayToHolder(cluster, request, socket, { session, claims: takesHold })))
          return;
        await serve(socket, session);
      } catch (error) {
        socket.fail(error);
      }
    });
  }

  function count(kind: Kind, user: string, socket: WebSocket): void {
    const key = `${kind} ${user}`;
    const add = (change: number) => counts.set(key, (counts.get(key) ?? 0) + change);
    if (counts.get(key) === LIMITS[kind])
      throw new Refusal(
        "quota_exceeded",
        `You have ${LIMITS[kind]} ${kind} open, which is the limit. Close some.`,
      );
    add(1);
    socket.once("close", () => add(-1));
  }
}

function isUpgrade({ headers }: FastifyRequest): boolean {
  return headers.upgrade?.toLowerCase() === "websocket" && /\bupgrade\b/i.test(headers.connection ?? "");
}
