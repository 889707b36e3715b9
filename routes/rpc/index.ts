import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { ACP } from "../../client/methods.ts";
import { CONNECTION_HEADER, RETRY_HEADER } from "../../client/wire.ts";
import type { Gateway } from "../../src/gateway.ts";
import { logIfFault, Refusal, toRpcError } from "../../src/rpc/errors.ts";
import { errorText, isRequest, type Request } from "../../src/rpc/message.ts";
import type { ResumableStream } from "../../src/streams/resumable-stream.ts";
import { readBodies } from "../bodies.ts";
import type { Address } from "../cluster/forwarding.ts";
import { EventStream } from "../event-stream.ts";
import { Problem } from "../problem.ts";
import { agentInQuery, Refused, readMessage } from "../read-message.ts";
import { joinTrace } from "../trace-context.ts";
import { PAIRING_TIMEOUT, Pairings } from "./pairing.ts";

const PATHS = ["/v2/rpc", "/v1/rpc", "/v1/acp/:id"];
/** A client that starts again under its old id sends its GET this little ahead of its `initialize`. */
const RESTART_WINDOW = 250;

type RpcRequest = FastifyRequest<{
  Params: { id?: string };
  Body: string | undefined;
}>;

/** One HTTP request to /v2/rpc, with all that its handler needs. */
interface RpcExchange {
  gateway: Gateway;
  pairings: Pairings;
  /** The connection id, if the client sent one. */
  name: string | undefined;
  request: RpcRequest;
  reply: FastifyReply;
}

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

async function post(sent: RpcExchange): Promise<FastifyReply> {
  const { request, reply } = sent;
  const message = readMessage(request.body ?? "");
  let answer: string | undefined;
  if (message instanceof Refused) answer = errorText(message.id, message.refusal);
  else if (isRequest(message))
    answer = await call(sent, message).catch((error: unknown) => errorText(message.id, toRpcError(error)));
  else (await find(sent).catch(logIfFault))?.connection.receive(message);
  return answer === undefined ? reply.code(202).send() : reply.type("application/json").send(answer);
}

/** Undefined when the answer will come on the stream. */
async function call(sent: RpcExchange, message: Request): Promise<string | undefined> {
  if (message.method === ACP.initialize) return initialize(sent, message);
  const stream = await find(sent);
  if (!stream) {
    const fix = `Send initialize, then its ${CONNECTION_HEADER} header with every request.`;
    throw new Refusal("connection_not_found", `There is no such connection; it may have expired. ${fix}`);
  }
  const { headers } = sent.request;
  joinTrace(message, headers);
  return stream.request(message, {
    isRetry: headers[RETRY_HEADER] !== undefined,
    prefersStream: headers.prefer?.includes("respond-async") === true,
    whenLeft: () => new Promise((resolve) => sent.reply.raw.once("close", resolve)),
  });
}

async function initialize(sent: RpcExchange, message: Request): Promise<string> {
  const { gateway, pairings, name, request, reply } = sent;
  const { user, ip } = request;
  const open = (id: string, afterId?: number) =>
    gateway.streams.open(user, id, agentInQuery(request), afterId);
  const stream = name === undefined ? await pairings.get(user.name, ip).initialize(open) : open(name);
  // On record at once, so that a GET which came to another node finds it.
  const [answer] = await Promise.all([stream.connection.answer(message), stream.recorder.save()]);
  if (stream.connection.state === "new") stream.connection.close();
  else reply.header(CONNECTION_HEADER, stream.name);
  return answer;
}

async function find({ gateway, pairings, name, request }: RpcExchange): Promise<ResumableStream | undefined> {
  const { user, ip } = request;
  if (name === undefined) return pairings.peek(user.name, ip)?.current();
  const stream = await gateway.streams.find(user, name);
  if (stream) pairings.peek(user.name, ip)?.release(stream);
  return stream;
}

async function get({ gateway, pairings, name, request, reply }: RpcExchange): Promise<void> {
  if (!/text\/event-stream|text\/\*|\*\/\*/.test(request.headers.accept ?? "*/*")) {
    throw new Problem(406, "This is an event stream. Send Accept: text/event-stream.");
  }
  const lastEventId = request.headers["last-event-id"] || undefined;
  const position = positionOf(lastEventId);
  const { streams, cluster, users } = gateway;
  const { user, ip, bearer } = request;
  const pairing = name === undefined ? pairings.get(user.name, ip) : pairings.peek(user.name, ip);
  const isResume = lastEventId !== undefined;
  const findNamed = async (name: string) => {
    const known = await streams.find(user, name);
    if (known && (isResume || !known.wasEverOpen)) return known;
    // In a cluster, the forwarding hook has already waited for the `initialize`.
    if (!known && cluster) return undefined;
    return (await streams.next(user, name, known ? RESTART_WINDOW : PAIRING_TIMEOUT)) ?? known;
  };
  const stream = await (name === undefined ? pairing?.forGet(isResume) : findNamed(name));
  // A reload may have come during that wait.
  if (users !== gateway.users && (await bearer.isRevoked()))
    throw new Problem(401, "The token has been removed. Send a valid one as Authorization: Bearer <token>.");
  if (!stream || stream.connection.state === "closed")
    throw new Problem(404, "There is no such connection. Send initialize to open one.");
  pairing?.release(stream);
  if (stream.isOpen && !(isResume && stream.hasIssued(position))) {
    throw new Problem(
      409,
      "This connection has a stream. To replace it, send the Last-Event-ID that it last gave you.",
    );
  }
  const { connection } = stream;
  const sink = new EventStream(reply);
  const stopWatching = bearer.whileTokenHolds(connection, () => {
    stream.onStreamClosed(sink);
    sink.end();
  });
  sink.response.on("drain", () => connection.outbox.drained(sink));
  sink.onClose(() => {
    stopWatching();
    stream.onStreamClosed(sink);
  });
  stream.open(sink, position);
}

/** NaN, from which no stream can resume, for what cannot be an event's id. */
function positionOf(lastEventId: string | string[] = "0"): number {
  return /^\d+$/.test(String(lastEventId)) ? Number(lastEventId) : Number.NaN;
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

/** The connection id in the path or the header, if there is one. */
function nameIn({ params, headers }: RpcRequest): string | undefined {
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
