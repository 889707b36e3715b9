import type { FastifyReply } from "fastify";
import { ACP } from "../../client/methods.ts";
import { CONNECTION_HEADER, RETRY_HEADER } from "../../client/wire.ts";
import { logIfFault, Refusal, toRpcError } from "../../src/rpc/errors.ts";
import { errorText, isRequest, type Request } from "../../src/rpc/message.ts";
import type { ResumableStream } from "../../src/streams/resumable-stream.ts";
import { Refused, readMessage } from "../read-message.ts";
import { joinTrace } from "../trace-context.ts";
import { agentInQuery, type RpcExchange } from "./naming.ts";

export async function post(sent: RpcExchange): Promise<FastifyReply> {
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
