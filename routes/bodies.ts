import { Transform } from "node:stream";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { MAX_MESSAGE_BYTES } from "../client/wire.ts";
import { costOf } from "../src/rpc/limits.ts";
import type { Share } from "../src/users/shares.ts";

/** What a request costs besides its body, in the pacer's unit: bytes of JSON. */
const REQUEST_COST = 8192;

/** Makes each request wait for its user's turn, and count toward their memory until it is answered. */
export function meterRequests(app: FastifyInstance): void {
  app.addHook("preParsing", (request, reply, payload, done) => {
    const share: Share | undefined = request.share;
    if (!share) return done(null, payload);
    share.pacer.run(() => {
      share.pacer.spend(REQUEST_COST);
      const isChunked = request.headers["transfer-encoding"] !== undefined;
      const length = Number(request.headers["content-length"] ?? 0);
      // Fastify refuses a body that is too large without reading it.
      if (reply.raw.closed || (!isChunked && (length === 0 || length > MAX_MESSAGE_BYTES)))
        return done(null, payload);
      const held = share.incoming.reserve();
      reply.raw.once("close", () => held.release());
      if (!isChunked) return held.resize(length) ? done(null, payload) : done(share.incoming.refusal());
      const counted = new Transform({
        transform: (chunk: Buffer, _encoding, next) =>
          held.resize(held.bytes + chunk.length) ? next(null, chunk) : next(share.incoming.refusal()),
      });
      // Not `pipeline`, which would reset the socket before the client has read why.
      payload.on("error", (error) => counted.destroy(error));
      done(null, payload.pipe(counted));
    });
  });
}

/** A body is checked before it is parsed, so the route gets it as text, or as `parse` makes it. */
export function readBodies(app: FastifyInstance, parse = (body: string): unknown => body): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser(
    "application/json",
    { parseAs: "string" },
    async (request: FastifyRequest, body: string) => {
      await request.share.pacer.admit(costOf(body));
      return parse(body);
    },
  );
}
