import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import Provider from "oidc-provider";
import { onTestFinished } from "vitest";
import { button } from "../clients/console.ts";

const SECRET = "secret-of-the-console";
// The provider's own pages load a font from the web.
const LOGIN =
  '<form method="post"><label>Account <input name="account"></label><button>Continue</button></form>';

/**
 * A real OIDC issuer on loopback, which rotates its refresh tokens. `accounts` maps a subject to its claims, and a
 * test may change it. Call `register` with the gateway's address before anyone signs in. With `accessClaims`, its
 * access tokens are JWTs that hold those.
 */
export async function startProvider(accounts, { seconds = 600, accessClaims = undefined, ...settings } = {}) {
  const state = { down: false, renewals: 0, revocations: 0 };
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  const url = `http://127.0.0.1:${server.address().port}`;
  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const key = await exportJWK(privateKey);
  const accessToken = (claims = {}) =>
    new SignJWT({ iss: url, aud: "gateway", ...accessClaims, ...claims })
      .setProtectedHeader({ alg: "RS256" })
      .setIssuedAt()
      .setExpirationTime("10m")
      .sign(privateKey);

  function register({ url: gateway }) {
    const client = {
      client_id: "console",
      client_secret: SECRET,
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: [`${gateway}/ui/`],
      post_logout_redirect_uris: [`${gateway}/ui/`],
    };
    const provider = new Provider(url, {
      clients: [client],
      jwks: { keys: [key] },
      cookies: { keys: ["key-of-the-cookies"] },
      claims: { profile: ["name"], email: ["email", "email_verified"], groups: ["groups"] },
      findAccount: (_, sub) => accounts[sub] && { accountId: sub, claims: () => ({ sub, ...accounts[sub] }) },
      pkce: { required: () => true },
      issueRefreshToken: () => true,
      rotateRefreshToken: true,
      ttl: {
        AccessToken: 600,
        IdToken: seconds,
        RefreshToken: 600,
        Grant: 600,
        Session: 600,
        Interaction: 600,
      },
      renderError: (context, { error_description }) => Object.assign(context, { body: error_description }),
      features: {
        devInteractions: { enabled: false },
        revocation: { enabled: true },
        rpInitiatedLogout: {
          logoutSource(context, form) {
            context.body = `<!doctype html>${form}<button form="op.logoutForm" name="logout" value="yes">Leave</button>`;
          },
        },
      },
      ...settings,
    });
    provider.on(
      "grant.success",
      ({ oidc }) => oidc.params.grant_type === "refresh_token" && state.renewals++,
    );
    provider.on("grant.revoked", () => state.revocations++);
    provider.use(async (context, next) => {
      await next();
      if (accessClaims && context.body?.access_token) context.body.access_token = await accessToken();
    });
    const serve = provider.callback();
    server.on("request", (request, response) => {
      if (state.down) response.writeHead(503).end();
      // As Okta does.
      else if (/^\/session\/end\?(?!.*id_token_hint=)/.test(request.url))
        response.writeHead(400).end("id_token_hint is missing");
      else if (request.url.startsWith("/interaction/")) void logIn(provider, request, response);
      else serve(request, response);
    });
  }

  return {
    url,
    state,
    register,
    accessToken,
    oidc: { issuer: url, clientId: "console", clientSecret: SECRET },
  };
}

async function logIn(provider, request, response) {
  if (request.method === "GET") return response.writeHead(200, { "content-type": "text/html" }).end(LOGIN);
  const accountId = new URLSearchParams(await text(request)).get("account");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

/** From the console's sign-in page, through the issuer, and back. */
export async function signInByRedirect(page, account) {
  await button(page, "Sign in with SSO").click();
  await page.getByLabel("Account").fill(account);
  await button(page, "Continue").click();
}

/** What the console does, with no browser. Gives the gateway's last response. */
export async function signInByHand(
  gateway,
  account,
  { finishAt = gateway, redirectUri = `${gateway.url}/ui/` } = {},
) {
  const { url: start, attempt } = await (
    await gateway.fetch("/v2/sign-in/begin", { json: { redirectUri } })
  ).json();
  const cookies = new Map();
  let url = start;
  while (!url.startsWith(redirectUri)) {
    const login = url.includes("/interaction/") && { method: "POST", body: new URLSearchParams({ account }) };
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { redirect: "manual", headers, ...login });
    for (const [pair] of response.headers.getSetCookie().map((line) => line.split(";")))
      cookies.set(pair.split("=")[0], pair);
    if (!response.headers.has("location")) throw new Error(await response.text());
    url = new URL(response.headers.get("location"), url).href;
  }
  return finishAt.fetch("/v2/sign-in/finish", { json: { url, attempt } });
}
