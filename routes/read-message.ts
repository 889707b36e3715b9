import type { FastifyRequest } from "fastify";
import { messageOf, type Refusal } from "../src/rpc/errors.ts";
import { hasLongId, longId, scanEnvelope, tooComplex } from "../src/rpc/limits.ts";
import { isMessage, type Message, type RequestId } from "../src/rpc/message.ts";
import { Problem } from "./problem.ts";

const PARSE_ERROR = -32700;
const INVALID_REQUEST = -32600;

/** A request that was not read, but whose id could be. */
export class Refused {
  constructor(
    readonly id: RequestId,
    readonly refusal: Refusal,
  ) {}
}

/** Text that is no message. Over a WebSocket it is answered with this JSON-RPC code. */
export class Malformed extends Problem {
  constructor(
    readonly code: number,
    detail: string,
  ) {
    super(400, detail);
  }
}

/** One JSON-RPC message from a body or a frame. An HTTP error kills acp-http-client, so it is the last resort. */
export function readMessage(body: string): Message | Refused {
  const refusal = tooComplex("The client", body);
  if (refusal) {
    const { id, method } = scanEnvelope(body);
    if (id === undefined) throw new Problem(400, refusal.message);
    // A reply that cannot be passed on still ends the request that it answers.
    return method === undefined ? { id, error: refusal.toJSON() } : new Refused(id, refusal);
  }
  const message = parseJson(body);
  if (Array.isArray(message))
    throw new Malformed(INVALID_REQUEST, "Batches are not supported. Send one message in each POST.");
  if (isMessage(message) && hasLongId(message)) throw longId();
  if (isMessage(message)) return message;
  throw new Malformed(
    INVALID_REQUEST,
    'The body is not a JSON-RPC message. Send {"jsonrpc": "2.0", "id": 1, "method": …, "params": …}.',
  );
}

/** For a route whose bodies are not JSON-RPC messages to the gateway. */
export function parseBody(body: string): unknown {
  const refusal = tooComplex("The client", body);
  if (refusal) throw refusal;
  return parseJson(body);
}

export function agentInQuery({ query }: FastifyRequest): string | undefined {
  return [(query as { agent?: string | string[] }).agent].flat()[0];
}

function parseJson(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch (error) {
    throw new Malformed(PARSE_ERROR, `The body is not JSON: ${messageOf(error)}.`);
  }
}
