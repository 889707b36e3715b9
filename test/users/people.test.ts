import { mkdirSync } from "node:fs";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { workspaceOf } from "../../src/users/folder-name.ts";
import { profileIn } from "../../src/users/oidc-claims.ts";
import { checkoutClient, PROJECT } from "../support/checkouts.ts";
import { connect, script } from "../support/clients/client.ts";
import { CLI, until } from "../support/gateway.ts";
import { gitIn, gitServer } from "../support/servers/git-server.ts";
import { startIssuer } from "../support/servers/issuer.ts";
import { signInByHand, startProvider } from "../support/servers/provider.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { makeToken, whoIs } from "../support/tokens.ts";

const OPS = [{ name: "ops", token: "ops", admin: true }];
const ADA = { name: "Ada Lovelace", email: "ada@example.com", email_verified: true };
const read = async (gateway, path, token) => (await gateway.fetch(path, { token })).json();

async function withIssuer(config = {}, settings = {}) {
  const issuer = await startIssuer();
  const auth = { tokens: OPS, oidc: { issuer: issuer.url, audience: "gateway", ...settings } };
  return { issuer, gateway: await sharedGateway({ auth, ...config }), sub: crypto.randomUUID() };
}

describe("an OIDC user's name and address", () => {
  test("are on the agent's commits and the gateway's, also with a token that holds neither", async () => {
    const remote = await gitServer(PROJECT);
    const repositories = { app: { url: remote.url, token: remote.token } };
    const { issuer, gateway, sub } = await withIssuer({ repositories });
    const { token } = await makeToken(gateway, await issuer.sign({ sub, ...ADA }));
    await whoIs(gateway, await issuer.sign({ sub }));
    await gateway.reload();
    const session = await (await checkoutClient(gateway, token)).open();
    await session.shell("echo 1 > one && git add one && git commit -qm one && echo 2 > two");
    const { branch } = await session.push();
    const authors = gitIn(remote.dir, "log", "--format=%an <%ae>", `main..${branch}`);
    expect(authors.trim().split("\n")).toEqual(Array(2).fill("Ada Lovelace <ada@example.com>"));
  });

  test("can change, which reaches an open session and moves neither the user nor their folder", async () => {
    const { issuer, gateway, sub } = await withIssuer();
    const token = await issuer.sign({ sub, ...ADA });
    const { name, workspace } = await whoIs(gateway, token);
    const client = await connect(gateway, { token });
    const sessionId = await client.newSession();
    const author = async () =>
      (await client.prompt(sessionId, script(["shell", "git var GIT_AUTHOR_IDENT", workspace]))).text;
    expect(await author()).toContain("Ada Lovelace <ada@example.com>");

    const now = Math.floor(Date.now() / 1000);
    const older = await issuer.sign({ sub, ...ADA, iat: now - 100 });
    const renamed = await issuer.sign({
      sub,
      name: "Ada King",
      email: "king@example.com",
      email_verified: false,
    });
    expect(await whoIs(gateway, renamed)).toEqual({ name, workspace, admin: false, displayName: "Ada King" });
    expect(await whoIs(gateway, older)).toMatchObject({ displayName: "Ada King" });
    await until(async () => expect(await author()).toContain(`Ada King <${sub}@acp-gateway.invalid>`));
  });

  test("are listed for admins, found by a search and printed by the commands", async () => {
    const admin = crypto.randomUUID();
    const { issuer, gateway, sub } = await withIssuer({}, { admins: [admin] });
    const [ada, other] = [
      await issuer.sign({ sub, ...ADA }),
      await issuer.sign({ sub: `${sub}-2`, name: "ops" }),
    ];
    await gateway.fetch("/v2/runs", { token: ada, json: { prompt: "hello" } });
    await makeToken(gateway, ada);
    await whoIs(gateway, await issuer.sign({ sub: admin, name: "Root" }));
    expect(await whoIs(gateway, other)).toMatchObject({ name: `oidc:${sub}-2`, admin: false });

    const person = { name: `oidc:${sub}`, displayName: "Ada Lovelace", email: "ada@example.com" };
    expect((await read(gateway, "/v2/users", "ops")).users).toContainEqual(person);
    const seen = (await read(gateway, "/v2/users", other)).users.map(({ displayName }) => displayName);
    expect(seen.sort()).toEqual(["Root", "ops"]);
    const { sessions } = await read(gateway, "/v2/sessions?userContains=lovelace", "ops");
    expect(sessions).toMatchObject([{ user: person.name }]);
    const { records } = await read(gateway, "/v2/audit?userContains=ada@example", "ops");
    expect(records[0]).toMatchObject({ user: person.name });
    const acted = await read(gateway, "/v2/audit?byContains=LOVELACE", "ops");
    expect(acted.records[0]).toMatchObject({ event: "token", by: person.name });
    const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "ops" };
    const { stdout } = await execa(process.execPath, [CLI, "status"], { env });
    expect(stdout).toContain(`oidc:${sub} (Ada Lovelace <ada@example.com>)`);
  });

  test("let a session be shared by address, and are then shown to those two users alone", async () => {
    const { issuer, gateway, sub } = await withIssuer();
    const sign = (name, email_verified = true) =>
      issuer.sign({ sub: `${sub}-${name}`, name, email: `${name}@${sub}.example`, email_verified });
    const tokens = {
      owner: await sign("owner"),
      viewer: await sign("viewer"),
      other: await sign("other", false),
    };
    for (const token of Object.values(tokens)) await whoIs(gateway, token);
    const sessionId = await (await connect(gateway, { token: tokens.owner })).newSession();
    const share = async (name) => {
      const init = { token: tokens.owner, method: "PUT", json: { users: [`${name}@${sub}.example`] } };
      return (await gateway.fetch(`/v2/sessions/${sessionId}/viewers`, init)).json();
    };
    expect(await share("other")).toMatchObject({ code: "invalid_params" });
    expect(await share("Viewer")).toEqual({ users: [`oidc:${sub}-viewer`] });

    const seenBy = async (name) =>
      (await read(gateway, "/v2/users", tokens[name])).users
        .filter((user) => user.name.includes(sub))
        .map(({ displayName }) => displayName);
    expect(await seenBy("owner")).toEqual(["owner", "viewer"]);
    expect(await seenBy("viewer")).toEqual(["owner", "viewer"]);
    expect(await seenBy("other")).toEqual(["other"]);
  });

  test("come from UserInfo at a sign-in, whose sign-out brings the issuer the ID token", async () => {
    const sub = crypto.randomUUID();
    const provider = await startProvider({ [sub]: ADA });
    const gateway = await sharedGateway({ auth: { oidc: provider.oidc } });
    provider.register(gateway);
    const { token } = await (await signInByHand(gateway, sub)).json();
    expect(await whoIs(gateway, token)).toMatchObject({ displayName: ADA.name, email: ADA.email });
    const json = { redirectUri: `${gateway.url}/ui/` };
    const { signOutUrl } = await (await gateway.fetch("/v2/sign-in/end", { token, json })).json();
    expect((await fetch(signOutUrl, { redirect: "manual" })).status).toBeLessThan(400);
  });

  test.each([
    [{ name: "Bob <bob@example.com>\n[core]\u202e\0" }, { name: "Bob bob@example.com [core]" }],
    [{ name: "...", given_name: "Ada", family_name: "King" }, { name: "Ada King" }],
    [{ name: "é".repeat(500) }, { name: "é".repeat(100) }],
    [{ name: ["Ada"], preferred_username: "ada" }, { login: "ada" }],
    [{ email: "ada@example.com" }, {}],
    [{ email: "ada@example.com", xms_edov: true }, { email: "ada@example.com" }],
    [{ email: "ada@example.com", email_verified: "false" }, { email: null }],
    [{ email: "a>\n<b@example.com", email_verified: true }, { email: null }],
  ])("are one line of plain text, and only a verified address counts: %#", (claims, profile) => {
    expect(profileIn(claims)).toEqual(profile);
  });
});

describe("with Okta's tokens", () => {
  const newId = () => `00u${crypto.randomUUID().replaceAll("-", "").slice(0, 17)}`;

  /** A real issuer whose access tokens are JWTs with a login in `sub`, and the ID token's `sub` in `uid`. */
  async function withOkta(settings = () => ({})) {
    const uid = newId();
    const login = `${uid.slice(3)}@example.com`;
    const provider = await startProvider(
      { [uid]: {} },
      { accessClaims: { sub: login, uid, cid: "0oa1", jti: "AT.1" } },
    );
    const oidc = { ...provider.oidc, audience: "gateway", ...settings(login) };
    const gateway = await sharedGateway({ auth: { tokens: OPS, oidc } });
    provider.register(gateway);
    return {
      uid,
      login,
      gateway,
      /** Release 0.1.0 made a workspace for each user whom it saw. */
      storeAs: (name) =>
        mkdirSync(workspaceOf(`oidc:${name}`, `${gateway.folder}/workspaces/{user}`), { recursive: true }),
      byToken: async (claims) => whoIs(gateway, await provider.accessToken(claims)),
      bySignIn: async () => whoIs(gateway, (await (await signInByHand(gateway, uid)).json()).token),
      provider,
    };
  }

  test("one person is one user, whatever their login becomes", async () => {
    const { uid, byToken, bySignIn } = await withOkta();
    for (const me of [await byToken(), await bySignIn(), await byToken({ sub: "new@example.com" })])
      expect(me.name).toBe(`oidc:${uid}`);
  });

  test("what is stored under a login stays that person's, and goes to no later holder of the login", async () => {
    const { login, gateway, provider, byToken, bySignIn } = await withOkta();
    // With no `uid`, a token names its user as all did in 0.1.0.
    const token = await provider.accessToken({ uid: undefined });
    await gateway.fetch("/v2/runs", { token, json: { prompt: "hello" } });
    for (const me of [await bySignIn(), await byToken(), await byToken({ sub: "new@example.com" })])
      expect(me.name).toBe(`oidc:${login}`);
    expect((await read(gateway, "/v2/sessions", await provider.accessToken())).sessions).toHaveLength(1);
    const successor = newId();
    expect(await byToken({ uid: successor })).toMatchObject({ name: `oidc:${successor}` });
  });

  test("an admin who is listed by login stays one", async () => {
    const { byToken, bySignIn } = await withOkta((login) => ({ admins: [login] }));
    expect([await byToken(), await bySignIn()]).toMatchObject([{ admin: true }, { admin: true }]);
  });

  test("someone with data under both names reaches both, and is one user once either is erased", async () => {
    const { uid, login, gateway, storeAs, byToken, bySignIn } = await withOkta();
    for (const name of [uid, login]) storeAs(name);
    expect([await byToken(), await bySignIn()]).toMatchObject([
      { name: `oidc:${login}` },
      { name: `oidc:${uid}` },
    ]);
    await gateway.fetch(`/v2/users/oidc:${login}/data`, { token: "ops", method: "DELETE" });
    await until(async () => expect(await byToken()).toMatchObject({ name: `oidc:${uid}` }));
  });

  test("someone who is erased under a former login cannot come back with a token from before", async () => {
    const { login, gateway, provider, storeAs, byToken } = await withOkta();
    storeAs(login);
    await byToken();
    const token = await provider.accessToken({ sub: `new-${login}` });
    expect(await whoIs(gateway, token)).toMatchObject({ name: `oidc:${login}` });
    await gateway.fetch(`/v2/users/oidc:${login}/data`, { token: "ops", method: "DELETE" });
    expect(await makeToken(gateway, token)).toMatchObject({ status: 401 });
  });

  test("neither a login that looks like an id nor another issuer's uid leads to someone else", async () => {
    const { uid, storeAs, byToken } = await withOkta();
    storeAs(uid);
    const other = newId();
    expect(await byToken({ sub: uid, uid: other })).toMatchObject({ name: `oidc:${other}` });
    expect(await byToken({ sub: other, cid: undefined, jti: "1" })).toMatchObject({ name: `oidc:${other}` });
  });
});

test("MCP clients are told the scope that Entra needs, or the operator's own", async () => {
  // No token is sent, so the gateway never calls this issuer.
  const oidc = { issuer: "https://login.microsoftonline.com/tenant/v2.0", audience: "app" };
  const gateway = await sharedGateway({ auth: { oidc } });
  const told = async () => [
    (await read(gateway, "/.well-known/oauth-protected-resource/mcp")).scopes_supported,
    /scope="(.*?)"/.exec((await gateway.fetch("/mcp", { json: {} })).headers.get("www-authenticate"))?.[1],
  ];
  expect(await told()).toEqual([[`${gateway.url}/mcp/.default`], `${gateway.url}/mcp/.default`]);
  await gateway.reload({ auth: { oidc: { ...oidc, scopes: ["openid", "api://app/use"] } } });
  expect(await told()).toEqual([["openid", "api://app/use"], "openid api://app/use"]);
  await gateway.reload({ auth: { oidc: { ...oidc, issuer: "https://issuer.invalid" } } });
  expect(await told()).toEqual([undefined, undefined]);
});
