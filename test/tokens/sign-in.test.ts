import { readFileSync } from "node:fs";
import {
  discoverOAuthProtectedResourceMetadata,
  extractWWWAuthenticateParams,
} from "@modelcontextprotocol/sdk/client/auth.js";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { configFrom } from "../../src/config/load.ts";
import { browserName } from "../../src/tokens/browser-name.ts";
import { identityIn } from "../../src/users/oidc-claims.ts";
import { Users } from "../../src/users/users.ts";
import { scratch, until } from "../support/gateway.ts";
import { startIssuer } from "../support/servers/issuer.ts";
import { signInByHand, startProvider } from "../support/servers/provider.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { listTokens, whoIs } from "../support/tokens.ts";
import { sharedUsers } from "../support/users.ts";

describe("the docs' recipes", () => {
  const page = readFileSync("docs/sign-in.md", "utf8");
  const recipeOf = (name) => new RegExp(`### ${name}.*?\`\`\`yaml\n(.*?)\`\`\``, "s").exec(page)[1];
  const roles = "https://gateway.example.com/roles";
  const google = (user, hd) => ({ sub: "1", email: `${user}@example.com`, email_verified: true, hd });
  const entra = (...roles) => ({ sub: "pairwise", oid: "1", ...(roles.length > 0 && { roles }) });

  test.each([
    [
      "Keycloak",
      ...[["/gateway-admins"], ["/developers"], undefined].map((groups) => ({ sub: "1", groups })),
    ],
    ["Microsoft Entra", entra("Gateway.Admin"), entra("Gateway.User"), entra()],
    [
      "Auth0",
      ...[["gateway-admin"], ["gateway-user"], []].map((names) => ({ sub: "auth0|1", [roles]: names })),
    ],
    ["Okta", ...[["gateway-admins"], ["developers"], undefined].map((groups) => ({ sub: "00u1", groups }))],
    ["Google", google("ops", "example.com"), google("dev", "example.com"), google("dev")],
  ])("%s tells an admin, a user and an outsider apart", (name, ...people) => {
    const written = parse(recipeOf(name).replace(/\$\{.*?\}/g, "secret"));
    const config = configFrom({ ...written, workspace: `${scratch()}/{user}` });
    const users = new Users(config);
    const admitted = people.map((claims) => identityIn(claims, config.auth.oidc));
    expect(admitted.map(({ name, groups }) => users.admit(name, groups)?.admin)).toEqual([
      true,
      false,
      undefined,
    ]);
  });

  test("a dotted groupsClaim reaches a nested claim", () => {
    const settings = { userClaim: "sub", groupsClaim: "realm_access.roles", groups: ["a"] };
    expect(identityIn({ sub: "1", realm_access: { roles: ["a", {}] } }, settings).groups).toEqual(["a"]);
  });
});

test("a gateway with no issuer loads none of OIDC's libraries", async () => {
  const hook = `export function resolve(name, context, next) {
    if (name === "jose" || name === "openid-client") throw new Error("loaded " + name);
    return next(name, context);
  }`;
  const script = `(await import("node:module")).register(${JSON.stringify(`data:text/javascript,${hook}`)});
    await import("./dist/routes/start.js");
    console.log(await import("./dist/src/users/oidc-tokens.js").catch((error) => error.message));`;
  const { stdout } = await execa(process.execPath, ["--input-type=module", "--eval", script]);
  expect(stdout).toBe("loaded jose");
});

test.each([
  [
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.5 Mobile/15E148 Safari/604.1",
    "Safari on iOS",
  ],
  ["Ask ops for your new token/1.0 (X11; Linux x86_64)", "A browser on Linux"],
  ["<b>mine</b>/1.0 (nowhere)", undefined],
  ["", undefined],
])("a sign-in's name has none of the caller's own words: %s", async (userAgent, name) => {
  expect(await browserName(userAgent)).toBe(name);
});

describe("by redirect", () => {
  async function withProvider(options, settings) {
    const sub = crypto.randomUUID();
    const accounts = { [sub]: {} };
    const provider = await startProvider(accounts, options);
    const tokens = [{ name: "ops", token: "ops", admin: true }];
    const gateway = await sharedGateway({ auth: { tokens, oidc: { ...provider.oidc, ...settings } } });
    provider.register(gateway);
    const signIn = async () => (await signInByHand(gateway, sub)).json();
    return { accounts, sub, provider, gateway, signIn };
  }

  test("a sign-in waits out an issuer that is down, and ends with its account", async () => {
    const { accounts, sub, provider, gateway, signIn } = await withProvider({ seconds: 1 });
    const { token } = await signIn();
    provider.state.down = true;
    await until(async () => expect(await whoIs(gateway, token)).toMatchObject({ status: 503 }));
    expect(await whoIs(gateway, "ops")).toMatchObject({ admin: true });
    provider.state.down = false;
    expect(await whoIs(gateway, token)).toMatchObject({ name: `oidc:${sub}` });
    delete accounts[sub];
    await until(async () => expect(await whoIs(gateway, token)).toMatchObject({ status: 401 }));
    expect(await listTokens(gateway, "ops", `oidc:${sub}`)).toEqual([]);
  });

  test("with no refresh token it lasts 12 hours, and a user's oldest sign-ins give way", async () => {
    const { gateway, signIn } = await withProvider({ issueRefreshToken: () => false });
    const tokens = [];
    while (tokens.length < 11) tokens.push((await signIn()).token);
    const listed = await listTokens(gateway, tokens[10]);
    expect(listed).toHaveLength(10);
    expect(Math.round((Date.parse(listed[0].expiresAt) - Date.now()) / 3_600_000)).toBe(12);
    expect(await whoIs(gateway, tokens[0])).toMatchObject({ status: 401 });
  });

  test("the issuer's answer is of no use without the secrets of its own attempt", async () => {
    const { gateway, sub } = await withProvider();
    for (const secret of ["state", "nonce", "codeVerifier"]) {
      const altered = ({ url, attempt }) => ({ url, attempt: { ...attempt, [secret]: "x".repeat(43) } });
      const finishAt = { fetch: (path, { json }) => gateway.fetch(path, { json: altered(json) }) };
      const answer = await (await signInByHand(gateway, sub, { finishAt })).json();
      expect(answer.detail, secret).toContain("The sign-in failed");
    }
    expect(await listTokens(gateway, "ops", `oidc:${sub}`)).toEqual([]);
  });

  test("a caller who keeps trying is told to wait, and others behind the same proxy are not", async () => {
    const { gateway, signIn } = await withProvider();
    const json = { url: `${gateway.url}/ui/`, attempt: { state: "a", nonce: "b", codeVerifier: "c" } };
    const tryAs = (claimed) =>
      gateway.fetch("/v2/sign-in/finish", { json, headers: { "x-forwarded-for": `${claimed}, one-caller` } });
    const answers = await Promise.all(Array.from({ length: 90 }, (_, index) => tryAs(index)));
    const refused = answers.filter(({ status }) => status === 429);
    expect(refused.length).toBeGreaterThan(0);
    expect(refused.length).toBeLessThanOrEqual(30);
    expect(refused[0].headers.get("retry-after")).toBe("1");
    expect(await signIn()).toHaveProperty("token");
  });

  test("a wrong client secret is named as the cause", async () => {
    const { signIn } = await withProvider({}, { clientSecret: "wrong" });
    expect((await signIn()).detail).toContain("Check auth.oidc.clientId and clientSecret");
  });
});

describe("for MCP clients", () => {
  test("a 401 leads the published client to the issuer, whose token then works", async () => {
    const issuer = await startIssuer();
    const oidc = { issuer: issuer.url, audience: ["gateway", "other"] };
    const gateway = await sharedGateway({ auth: { oidc } });
    for (const [path, resource] of [
      ["/mcp", `${gateway.url}/mcp`],
      ["/v2/runs", gateway.url],
    ]) {
      const { resourceMetadataUrl } = extractWWWAuthenticateParams(await gateway.fetch(path, { json: {} }));
      expect(resourceMetadataUrl).toBeDefined();
      const metadata = await discoverOAuthProtectedResourceMetadata(gateway.url, { resourceMetadataUrl });
      expect(metadata).toMatchObject({ resource, authorization_servers: [issuer.url] });
    }
    expect(await whoIs(gateway, await issuer.sign({ sub: "a", aud: "other" }))).toHaveProperty("name");

    await gateway.reload({ auth: { oidc }, publicUrl: "https://example.test/agents/" });
    expect((await gateway.fetch("/mcp", { json: {}, token: "stale" })).headers.get("www-authenticate")).toBe(
      'Bearer resource_metadata="https://example.test/agents/.well-known/oauth-protected-resource/mcp", error="invalid_token"',
    );
  });

  test("with no audience, none of the issuer's tokens is taken or offered", async () => {
    const issuer = await startIssuer();
    const gateway = await sharedGateway({ auth: { oidc: { issuer: issuer.url, clientId: "gateway" } } });
    expect(await whoIs(gateway, await issuer.sign({ sub: "a" }))).toMatchObject({ status: 401 });
    expect((await gateway.fetch("/.well-known/oauth-protected-resource")).status).toBe(404);
  });

  test("/mcp refuses a foreign page, even with a token", async () => {
    const gateway = await sharedUsers({
      cors: { origins: ["https://app.test"] },
      publicUrl: "https://own.test/a",
    });
    const json = { jsonrpc: "2.0", id: 1, method: "ping" };
    const statusFrom = async (origin) => {
      const headers = { accept: "application/json, text/event-stream", ...(origin && { origin }) };
      return (await gateway.fetch("/mcp", { token: "owner", json, headers })).status;
    };
    const origins = [
      undefined,
      gateway.url,
      "https://app.test",
      "https://own.test",
      "https://other.test",
      "null",
    ];
    expect(await Promise.all(origins.map(statusFrom))).toEqual([200, 200, 200, 200, 403, 403]);
  });
});
