import type { FastifyInstance } from "fastify";
import { messageOf, type Refusal } from "../../src/rpc/errors.ts";
import { glimpse, isTooDeep, tooDeep } from "../../src/rpc/limits.ts";
import { isMessage, type Message, type RequestId } from "../../src/rpc/message.ts";
import { Problem } from "../problem.ts";

/** A request that was not read, but whose id could be. */
export class Refused {
  constructor(
    readonly id: RequestId,
    readonly refusal: Refusal,
  ) {}
}

/** One JSON-RPC message from a body. An HTTP error kills the stock client, so it is the last resort. */
export function readMessage(body: string): Message | Refused {
  if (isTooDeep(body)) {
    const { id, method } = glimpse(body);
    const refusal = tooDeep("The client");
    if (id === undefined) throw new Problem(400, refusal.message);
    // A reply that cannot be passed on still ends the request that it answers.
    return method === undefined ? { id, error: refusal.toJSON() } : new Refused(id, refusal);
  }
  let message: unknown;
  try {
    message = JSON.parse(body);
  } catch (error) {
    throw new Problem(400, `The body is not JSON: ${messageOf(error)}.`);
  }
  if (Array.isArray(message))
    throw new Problem(400, "Batches are not supported. Send one message in each POST.");
  if (isMessage(message)) return message;
  throw new Problem(
    400,
    'The body is not a JSON-RPC message. Send {"jsonrpc": "2.0", "id": 1, "method": …, "params": …}.',
  );
}

/** A body's depth must be checked before it is parsed. */
export function keepBodiesAsText(app: FastifyInstance): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("application/json", { parseAs: "string" }, (_request, body, done) =>
    done(null, body),
  );
}
