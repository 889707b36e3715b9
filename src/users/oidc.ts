import { createRemoteJWKSet, customFetch, type JWTVerifyGetKey, jwtVerify } from "jose";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import type { Config } from "../config/schema.ts";
import { messageOf } from "../rpc/errors.ts";

type Settings = NonNullable<Config["auth"]["oidc"]>;

const FETCH_TIMEOUT = 5000;
/** The least time between two calls to the issuer, however many unknown keys callers name. */
const COOLDOWN = 1000;
const KEYS_TRUSTED_FOR = 10 * 60_000;
const TOKEN_TRUSTED_FOR = 60_000;
const CLOCK_TOLERANCE_SECONDS = 5;

const discovery = z.object({ jwks_uri: z.url() });
const keySet = z.object({ keys: z.array(z.looseObject({})) });

/** The issuer could not be asked, so a token is neither good nor bad. */
export class IssuerUnavailable extends Error {}

/** Verifies one issuer's tokens. It is first called at the first sign-in, so an outage cannot stop a start. */
export class OidcIssuer {
  #keys: Promise<JWTVerifyGetKey> | undefined;
  #outage: { until: number; error: IssuerUnavailable } | undefined;
  /** A client sends its token with every message, and a signature is slow to check. */
  readonly #verified = new LRUCache<string, { subject: string; until: number }>({ max: 1000 });

  constructor(private readonly settings: Settings) {}

  /** Gives the value of the claim that names the user, or undefined if the token is not valid. */
  async verify(token: string): Promise<string | undefined> {
    const known = this.#verified.get(token);
    if (known && Date.now() < known.until) return known.subject;
    const { issuer, audience, userClaim } = this.settings;
    try {
      const { payload } = await jwtVerify(token, this.#keyFor, {
        issuer,
        audience,
        requiredClaims: ["exp"],
        clockTolerance: CLOCK_TOLERANCE_SECONDS,
      });
      const subject = payload[userClaim];
      if (typeof subject !== "string" || subject === "") return undefined;
      // Some issuers let anyone type any address.
      if (userClaim === "email" && String(payload.email_verified) === "false") return undefined;
      const until = Math.min((payload.exp ?? 0) * 1000, Date.now() + TOKEN_TRUSTED_FOR);
      this.#verified.set(token, { subject, until });
      return subject;
    } catch (error) {
      if (error instanceof IssuerUnavailable) throw error;
      return undefined;
    }
  }

  readonly #keyFor: JWTVerifyGetKey = async (header, token) => {
    this.#keys ??= this.#discover().catch((error) => {
      this.#keys = undefined;
      throw error;
    });
    return (await this.#keys)(header, token);
  };

  async #discover(): Promise<JWTVerifyGetKey> {
    const address = `${this.settings.issuer.replace(/\/$/, "")}/.well-known/openid-configuration`;
    const { jwks_uri } = await this.#fetchJson(address, discovery);
    return createRemoteJWKSet(new URL(jwks_uri), {
      cooldownDuration: COOLDOWN,
      cacheMaxAge: KEYS_TRUSTED_FOR,
      [customFetch]: async (url) => Response.json(await this.#fetchJson(url, keySet)),
    });
  }

  async #fetchJson<T>(address: string, schema: z.ZodType<T>): Promise<T> {
    if (this.#outage && Date.now() < this.#outage.until) throw this.#outage.error;
    try {
      const response = await fetch(address, { signal: AbortSignal.timeout(FETCH_TIMEOUT) });
      if (!response.ok) throw new Error(`status ${response.status}`);
      return schema.parse(await response.json());
    } catch (cause) {
      const error = new IssuerUnavailable(`Cannot read ${address}: ${messageOf(cause)}`, { cause });
      this.#outage = { until: Date.now() + COOLDOWN, error };
      throw error;
    }
  }
}
