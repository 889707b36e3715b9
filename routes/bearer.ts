import type { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyReply } from "fastify";
import { asDelay, ignore } from "../src/async/waiting.ts";
import type { Connection } from "../src/connections/connection.ts";
import { logIfFault, Refusal } from "../src/rpc/errors.ts";
import type { GatewayEvents } from "../src/sessions/context.ts";
import type { Access, Credentials } from "../src/tokens/credentials.ts";
import { TRUSTED_FOR } from "../src/tokens/read-cache.ts";
import { isStoredToken } from "../src/tokens/stored-tokens.ts";

/** The accepted token of one request. What the request begins must end when the token no longer holds. */
export class Bearer {
  constructor(
    private readonly token: string | undefined,
    readonly access: Access,
    private readonly credentials: Credentials,
    private readonly events: EventEmitter<GatewayEvents>,
  ) {}

  /** A token that has merely run out since it was accepted is not revoked. */
  async isRevoked(): Promise<boolean> {
    const { user, expiresAt = Infinity } = this.access;
    const verdict = await this.credentials.check(this.token, Math.min(Date.now(), expiresAt - 1000));
    return verdict.type !== "granted" || verdict.user.name !== user.name;
  }

  /** For what outlives its request: calls back when the token is revoked, or its user removed. Returns its disposer. */
  onRevoked(listener: () => void): () => void {
    const check = (owner?: string) => {
      if (owner !== undefined && owner !== this.access.user.name) return;
      // An issuer or a database that is down has not revoked anything.
      this.isRevoked().then((revoked) => revoked && listener(), ignore);
    };
    this.events.on("reload", check).on("tokens", check);
    // News from another node can be lost, or can have come while this request waited.
    const timer = isStoredToken(this.token ?? "") ? setInterval(check, TRUSTED_FOR).unref() : undefined;
    if (timer) check();
    return () => {
      clearInterval(timer);
      this.events.off("reload", check).off("tokens", check);
    };
  }

  /**
   * For a connection's stream: `end` is called at once when the token is revoked, and after the running
   * turns when it expires. Returns its disposer.
   */
  whileTokenHolds(
    connection: Pick<Connection, "turnsEnded">,
    end: () => void,
    onExpired?: () => void,
  ): () => void {
    const stopWatching = this.onRevoked(end);
    const expiry = this.access.expiresAt;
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

  /** Calls back, with the reason, as soon as the token is revoked or expires. Returns its disposer. */
  onEnded(listener: (reason: Refusal) => void): () => void {
    let cause = "was revoked, or its user removed";
    const end = () =>
      listener(new Refusal("token_expired", `Your token ${cause}. Open this again with a new one.`));
    return this.whileTokenHolds({ turnsEnded: async () => {} }, end, () => {
      cause = "has expired";
    });
  }

  /** For a long request: aborts when the caller leaves before the answer, or their token is revoked. */
  whileCallerStays({ raw }: Pick<FastifyReply, "raw">, controller = new AbortController()): AbortSignal {
    const left = new Refusal("request_cancelled", "The caller has left.");
    if (raw.closed) return AbortSignal.abort(left);
    const stopWatching = this.onRevoked(() => raw.destroy());
    raw.once("close", () => {
      stopWatching();
      controller.abort(left);
    });
    return controller.signal;
  }
}
