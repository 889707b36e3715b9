import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyReply, FastifyRequest } from "fastify";
import { asDelay, ignore } from "../src/async/waiting.ts";
import type { Connection } from "../src/connections/connection.ts";
import type { Gateway } from "../src/gateway.ts";
import { logIfFault, Refusal } from "../src/rpc/errors.ts";
import { isStoredToken, TRUSTED_FOR } from "../src/tokens/stored-tokens.ts";

type Bearer = Pick<FastifyRequest, "token" | "access">;

/** A token that has merely run out since it was accepted is not revoked. */
export async function isRevoked({ credentials }: Gateway, { token, access }: Bearer): Promise<boolean> {
  const verdict = await credentials.check(token, Math.min(Date.now(), (access.expiresAt ?? Infinity) - 1000));
  return verdict.type !== "granted" || verdict.user.name !== access.user.name;
}

/** For what outlives its request: calls back when the token is revoked, or its user removed. Returns its disposer. */
export function onRevoked(gateway: Gateway, caller: Bearer, listener: () => void): () => void {
  const check = (owner?: string) => {
    if (owner !== undefined && owner !== caller.access.user.name) return;
    // An issuer or a database that is down has not revoked anything.
    isRevoked(gateway, caller).then((revoked) => revoked && listener(), ignore);
  };
  gateway.events.on("reload", check).on("tokens", check);
  // News from another node can be lost, or can have come while this request waited.
  const timer = isStoredToken(caller.token ?? "") ? setInterval(check, TRUSTED_FOR).unref() : undefined;
  if (timer) check();
  return () => {
    clearInterval(timer);
    gateway.events.off("reload", check).off("tokens", check);
  };
}

/**
 * For a connection's stream: `end` is called at once when the token is revoked, and after the running
 * turns when it expires. Returns its disposer.
 */
export function whileTokenHolds(
  gateway: Gateway,
  request: Bearer,
  connection: Connection,
  end: () => void,
  onExpired?: () => void,
): () => void {
  const stopWatching = onRevoked(gateway, request, end);
  const expiry = request.access.expiresAt;
  if (expiry === undefined) return stopWatching;
  const closed = new AbortController();
  const expire = async ({ signal }: AbortController) => {
    // A token can outlast the longest delay that a timer takes.
    do await sleep(asDelay(expiry - Date.now()), undefined, { signal });
    while (Date.now() < expiry);
    onExpired?.();
    await connection.turnsEnded();
    if (!signal.aborted) end();
  };
  expire(closed).catch((error: unknown) => closed.signal.aborted || logIfFault(error));
  return () => {
    closed.abort();
    stopWatching();
  };
}

/** For a long request: aborts when the caller leaves before the answer, or their token is revoked. */
export function whileCallerStays(
  gateway: Gateway,
  request: Bearer,
  { raw }: Pick<FastifyReply, "raw">,
  controller = new AbortController(),
): AbortSignal {
  const left = new Refusal("request_cancelled", "The caller has left.");
  if (raw.closed) return AbortSignal.abort(left);
  const stopWatching = onRevoked(gateway, request, () => raw.destroy());
  raw.once("close", () => {
    stopWatching();
    controller.abort(left);
  });
  return controller.signal;
}
