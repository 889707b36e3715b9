import type { FastifyReply, FastifyRequest } from "fastify";
import type { Gateway } from "../src/gateway.ts";
import { ignore } from "../src/rpc/waiting.ts";

/** For what outlives its request: calls back when a reload has removed the token. Returns its disposer. */
export function onRevoked(
  gateway: Gateway,
  { token, user }: Pick<FastifyRequest, "token" | "user">,
  listener: () => void,
): () => void {
  const check = () => {
    // An issuer that is down has not revoked anything.
    gateway.users.authenticate(token).then((now) => now?.name !== user.name && listener(), ignore);
  };
  gateway.events.on("reload", check);
  return () => gateway.events.off("reload", check);
}

/** For a long request: aborts when the caller leaves before the answer, or their token is removed. */
export function whileCallerStays(
  gateway: Gateway,
  request: Pick<FastifyRequest, "token" | "user">,
  { raw }: Pick<FastifyReply, "raw">,
  controller = new AbortController(),
): AbortSignal {
  if (raw.closed) return AbortSignal.abort();
  const stopWatching = onRevoked(gateway, request, () => raw.destroy());
  raw.once("close", () => {
    stopWatching();
    controller.abort();
  });
  return controller.signal;
}
