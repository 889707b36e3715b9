import type { FastifyRequest } from "fastify";
import { z } from "zod";
import type { Gateway } from "../src/gateway.ts";
import { IssuerRefusal, IssuerUnavailable } from "../src/users/oidc-claims.ts";
import type { OidcClient } from "../src/users/oidc-client.ts";
import { RequestRates } from "../src/users/rate.ts";
import { tokenOf } from "./access.ts";
import { Problem } from "./problem.ts";
import type { TypedApp } from "./rest/schemas.ts";

const SIGN_INS_PER_MINUTE = { caller: 60, address: 600 };

const url = z.url({ protocol: /^https?$/ });
const secret = z.string().min(1).max(200);
const attempt = z.object({ state: secret, nonce: secret, codeVerifier: secret });

/** For the console alone, and so left out of the API's description. */
function options<Body>(body: Body) {
  return { config: { public: true }, bodyLimit: 16_384, schema: { hide: true, body } };
}

/**
 * Anyone can have the gateway call the issuer, in the gateway's name. Callers behind a proxy are told apart by the
 * address that it adds, so that one cannot lock the others out. That can be forged, so their sum is limited too.
 */
function countSignIn(rates: RequestRates, { ip, headers }: FastifyRequest): void {
  const hops = String(headers["x-forwarded-for"] ?? "").split(",");
  rates.take({
    name: `${ip} ${hops.at(-1)?.trim().slice(0, 64)}`,
    requestsPerMinute: SIGN_INS_PER_MINUTE.caller,
  });
  rates.take({ name: ip, requestsPerMinute: SIGN_INS_PER_MINUTE.address });
}

/** Rejects if the issuer is down. A browser that was sent there would end on an error page, with no word of why. */
async function checkIssuer({ settings }: OidcClient): Promise<void> {
  const { OidcClient } = await import("../src/users/oidc-client.ts");
  if (settings.clientId) await OidcClient.discover(settings, settings.clientId);
}

/**
 * The console's sign-in by redirect. The page says where it is served and keeps the attempt's secrets, so the
 * gateway needs no cookie, no address of its own, and no state until the issuer has answered.
 */
export async function signInRoutes(app: TypedApp, { gateway }: { gateway: Gateway }): Promise<void> {
  const { console: signIns } = gateway.credentials;
  const beginning = options(z.object({ redirectUri: url, afresh: z.boolean().optional() }));
  const rates = new RequestRates();

  async function withClient<T>(work: (client: OidcClient) => Promise<T>): Promise<T> {
    try {
      const client = await gateway.users.issuer?.client();
      if (!client) throw new Problem(404, "This gateway has no sign-in by redirect. Set auth.oidc.clientId.");
      return await work(client);
    } catch (error) {
      if (!(error instanceof IssuerRefusal || error instanceof IssuerUnavailable)) throw error;
      gateway.users.issuer?.reportRefusal(error.message);
      throw new Problem(error instanceof IssuerRefusal ? 400 : 503, `The sign-in failed. ${error.message}`);
    }
  }

  app.get("/v2/sign-in", { config: { public: true }, schema: { hide: true } }, async () => ({
    redirect: gateway.config.auth.oidc?.clientId !== undefined,
  }));

  app.post("/v2/sign-in/begin", beginning, ({ body }) =>
    withClient((client) => client.begin(body.redirectUri, body.afresh)),
  );

  app.post("/v2/sign-in/finish", options(z.object({ url, attempt })), async (request, reply) => {
    countSignIn(rates, request);
    const { body } = request;
    reply.header("cache-control", "no-store");
    return withClient(async (client) => {
      const outcome = await signIns.finish(client, body.url, body.attempt, request.headers["user-agent"]);
      if ("token" in outcome) return outcome;
      // For someone who came back as the wrong user.
      const signOutUrl = client.signOutUrl(body.url.replace(/[?#].*/s, ""), outcome.idToken);
      reply.code(403).type("application/problem+json");
      return { title: "Forbidden", status: 403, detail: outcome.refusal, code: "policy_denied", signOutUrl };
    });
  });

  // Public, so that it needs no renewal and works while the issuer is down.
  app.post("/v2/sign-in/end", options(z.object({ redirectUri: url })), async (request, reply) => {
    const ended = await signIns.signOut(tokenOf(request) ?? "");
    if (!ended) return {};
    reply.header("cache-control", "no-store");
    try {
      const client = await gateway.users.issuer?.client();
      const signOutUrl = client?.signOutUrl(request.body.redirectUri, ended.idToken);
      if (client && signOutUrl) await checkIssuer(client);
      return { signOutUrl };
    } catch (error) {
      if (error instanceof IssuerUnavailable) return { isIssuerDown: true };
      throw error;
    }
  });
}
