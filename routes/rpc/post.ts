import type { FastifyReply } from "fastify";
import type { Connection, Pending } from "../../src/connections/connection.ts";
import { answerIfLogged } from "../../src/connections/record.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Refusal, toRpcError } from "../../src/rpc/errors.ts";
import { errorText, isRequest, type Request, textOf } from "../../src/rpc/message.ts";
import { Deferred, endsWithin, ignore } from "../../src/rpc/waiting.ts";
import { agentInQuery, CONNECTION_HEADER, nameIn, RETRY_HEADER, type RpcRequest } from "./naming.ts";
import { Refused, readMessage } from "./read-message.ts";
import type { Rooms } from "./unnamed.ts";

/** Their answers must follow their updates, so they go on the stream when there is one. */
const STREAMED = new Set(["session/prompt", "session/load"]);
/** How long a finished answer waits for a stream that is opening for the first time, or again. */
const FIRST_STREAM_GRACE = 100;
const RECONNECT_GRACE = 1000;

export async function post(
  gateway: Gateway,
  rooms: Rooms,
  request: RpcRequest,
  reply: FastifyReply,
): Promise<FastifyReply> {
  const name = nameIn(request);
  const message = readMessage(request.body ?? "");
  if (message instanceof Refused) return json(reply, errorText(message.id, message.refusal));
  const find = async () => {
    if (name === undefined) return rooms.peek(request.user.name, request.ip)?.current();
    const connection = await gateway.connections.find(request.user, name);
    if (connection) rooms.peek(request.user.name, request.ip)?.release(connection);
    return connection;
  };
  if (!isRequest(message)) {
    (await find().catch(ignore))?.receive(message);
    return reply.code(202).send();
  }
  try {
    if (message.method === "initialize")
      return json(reply, await initialize(gateway, rooms, request, reply, message));
    const connection = await find();
    if (!connection) throw connectionNotFound();
    const isMarked = request.headers[RETRY_HEADER] !== undefined;
    const isRetry =
      message.method === "session/prompt" ? connection.isRepeat(message.id, isMarked) : isMarked;
    const logged = isRetry ? await loggedAnswer(connection, message) : undefined;
    if (isRetry && connection.taken.includes(message.id)) return reply.code(202).send();
    const earlier = isRetry ? connection.answering.get(message.id) : undefined;
    const answering = earlier ?? (logged ? Promise.resolve(logged) : connection.answer(message));
    if (!STREAMED.has(message.method)) return json(reply, await answering);
    const answer = await answerUnlessStreaming(connection, message, answering, reply);
    return answer === undefined ? reply.code(202).send() : json(reply, answer);
  } catch (error) {
    return json(reply, errorText(message.id, toRpcError(error)));
  }
}

async function initialize(
  gateway: Gateway,
  rooms: Rooms,
  request: RpcRequest,
  reply: FastifyReply,
  message: Request,
): Promise<string> {
  const { user, ip } = request;
  const open = (name: string, afterId?: number) =>
    gateway.connections.openNamed(user, name, agentInQuery(request), afterId);
  const name = nameIn(request);
  const connection = name === undefined ? await rooms.get(user.name, ip).initialize(open) : open(name);
  // On record at once, so that a stream which came to another node finds it.
  const [answer] = await Promise.all([connection.answer(message), gateway.connections.save(connection)]);
  if (connection.isInitialized) reply.header(CONNECTION_HEADER, connection.name);
  else connection.close();
  return answer;
}

/** Undefined once the answer is due on the stream. */
async function answerUnlessStreaming(
  connection: Connection,
  message: Request,
  answer: Promise<string>,
  reply: FastifyReply,
): Promise<string | undefined> {
  // A client that is sure to come back for its stream says so, since an answer in the body overtakes updates.
  const wantsStream = reply.request.headers.prefer?.includes("respond-async");
  if (!connection.outbox.hasStream && !wantsStream) {
    const elsewhere = new Deferred();
    void connection.whenStreaming().then(elsewhere.resolve);
    reply.raw.once("close", elsewhere.resolve);
    await Promise.race([answer, elsewhere.promise]);
    const grace = connection.hadStream ? RECONNECT_GRACE : FIRST_STREAM_GRACE;
    if (!(await endsWithin(elsewhere.promise, grace))) return answer;
  }
  connection.answerOnStream(pendingOf(message), answer);
  // A 202 promises an answer, even from the next gateway.
  await connection.core.connections.save(connection);
  return undefined;
}

async function loggedAnswer(connection: Connection, message: Request): Promise<string | undefined> {
  const isKnown = connection.answering.has(message.id) || connection.taken.includes(message.id);
  if (message.method !== "session/prompt" || isKnown) return undefined;
  return answerIfLogged(connection, pendingOf(message));
}

function pendingOf({ id, method, params }: Request): Pending {
  return { id, method, sessionId: textOf(params?.sessionId).slice(0, 1024) };
}

function json(reply: FastifyReply, text: string): FastifyReply {
  return reply.type("application/json").send(text);
}

function connectionNotFound(): Refusal {
  return new Refusal(
    "connection_not_found",
    `There is no such connection; it may have expired. Send initialize, then its ${CONNECTION_HEADER} header with every request.`,
  );
}
