import { STATUS_CODES } from "node:http";
import type { FastifyError, FastifyInstance, FastifyReply } from "fastify";
import type { z } from "zod";
import { sizeText } from "../client/wording.ts";
import { reportFault } from "../src/faults.ts";
import { Refusal, RpcError } from "../src/rpc/errors.ts";
import { validate } from "../src/rpc/validation.ts";

/** A refusal at the level of HTTP. Its message says what to do. */
export class Problem extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

/** Makes every HTTP error an `application/problem+json` document. */
export function registerProblems(app: FastifyInstance): void {
  app.setValidatorCompiler<z.ZodType>(({ schema }) => (sent) => {
    const result = validate(schema, sent);
    return "faults" in result ? { error: new Problem(400, result.faults) } : result;
  });

  app.setNotFoundHandler((request, reply) => {
    const [path] = request.url.split("?");
    send(reply, 404, `There is no ${request.method} ${path}. /openapi.json lists the routes.`);
  });

  app.setErrorHandler((error: FastifyError, request, reply) => {
    // Closing while the client still sends would reset the socket before it has read why.
    reply.removeHeader("connection");
    if (error instanceof Problem) return send(reply, error.status, error.message);
    if (error instanceof Refusal) {
      const { retryAfterMs, leftOut } = error.data as { retryAfterMs?: number; leftOut?: unknown };
      if (retryAfterMs !== undefined) reply.header("retry-after", Math.ceil(retryAfterMs / 1000));
      return send(reply, error.status, error.message, { code: error.reason, leftOut });
    }
    // What is left of this kind is an agent's own error.
    if (error instanceof RpcError) return send(reply, 502, error.message);
    const status = error.statusCode ?? 500;
    if (status === 413) {
      return send(
        reply,
        status,
        `The gateway takes up to ${sizeText(request.routeOptions.bodyLimit)} at a time. Send less.`,
      );
    }
    if (status === 415) return send(reply, status, "Send the body with Content-Type: application/json.");
    if (status >= 400 && status < 500) return send(reply, status, error.message);
    reportFault(error);
    send(reply, 500, "The gateway failed. Its log has the cause.", { code: "internal_error" });
  });
}

function send(reply: FastifyReply, status: number, detail: string, more?: object): void {
  if (status === 401 && !reply.hasHeader("www-authenticate")) reply.header("www-authenticate", "Bearer");
  // As text, so that no route's response schema applies to it.
  const body = JSON.stringify({ type: "about:blank", title: STATUS_CODES[status], status, detail, ...more });
  reply.code(status).type("application/problem+json").send(body);
}
