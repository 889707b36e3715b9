import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { UnsecuredJWT } from "jose";
import { describe, expect, test } from "vitest";
import { isLoopback } from "../../routes/access.ts";
import { connect, refusal, script } from "../support/clients/client.ts";
import { TRANSPORTS } from "../support/clients/transports.ts";
import { serve, until } from "../support/gateway.ts";
import { newKey, startIssuer } from "../support/servers/issuer.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

/** With node:http, since fetch will not send any Host it is given. */
async function look(gateway, headers, path = "/v2/audit") {
  const [response] = await once(get(gateway.url + path, { headers, agent: false }), "response");
  return { status: response.statusCode, headers: response.headers, body: await json(response) };
}

const statusWith = async (gateway, token) =>
  (await look(gateway, { authorization: `Bearer ${token}` })).status;

describe("with no token", () => {
  test("any Authorization passes, but a foreign web page does not", async () => {
    const gateway = await serve({ cors: { origins: ["https://app.example.test/"] } });
    const { port } = new URL(gateway.url);
    const passing = [
      { authorization: "Bearer anything" },
      { host: `localhost:${port}` },
      { host: `[::1]:${port}` },
      { origin: gateway.url, "sec-fetch-site": "same-origin" },
      { origin: "https://app.example.test", "sec-fetch-site": "cross-site" },
    ];
    const refused = [
      { host: `rebound.test:${port}`, origin: `http://rebound.test:${port}` },
      { host: "127.0.0.1.rebound.test" },
      { origin: "https://other.test" },
      { origin: "http://127.0.0.1:1" },
      { origin: "null" },
      { "sec-fetch-site": "cross-site" },
    ];
    for (const headers of passing)
      expect(await look(gateway, headers), JSON.stringify(headers)).toMatchObject({ status: 200 });
    for (const headers of refused)
      expect(await look(gateway, headers), JSON.stringify(headers)).toMatchObject({ status: 403 });
  });

  test("only real loopback names count as loopback", () => {
    expect(
      ["localhost", "127.0.0.2", "::1", "[::1]", "::ffff:127.0.0.1"].filter((host) => !isLoopback(host)),
    ).toEqual([]);
    expect(["0.0.0.0", "::", "", "127.example.test", "localhost.example.test"].filter(isLoopback)).toEqual(
      [],
    );
  });
});

describe("with tokens", () => {
  test("a missing or wrong token gets a problem document, except for the health check", async () => {
    const gateway = await sharedUsers();
    for (const path of [
      "/v2/audit",
      "/v2/rpc",
      "/v1/rpc",
      "/v1/acp/chosen",
      "/acp",
      "/mcp",
      "/v2/sessions",
    ]) {
      for (const headers of [{}, { authorization: "Bearer wrong" }, { authorization: "owner" }]) {
        expect(await look(gateway, headers, path), path).toMatchObject({
          status: 401,
          headers: {
            "www-authenticate": "Bearer",
            "content-type": expect.stringContaining("application/problem+json"),
          },
          body: { status: 401, detail: expect.stringContaining("Authorization: Bearer") },
        });
      }
    }
    expect((await look(gateway, {}, "/v2/health")).status).toBe(200);
    expect(
      (await look(gateway, { authorization: "bearer  owner", host: "gateway.example.test" })).status,
    ).toBe(200);
    const subprotocols = `acp, bearer.${Buffer.from("owner").toString("base64url")}`;
    expect((await look(gateway, { "sec-websocket-protocol": subprotocols })).status).toBe(200);
  });

  test("a listed origin gets CORS headers on preflights, refusals and streams", async () => {
    const origin = "https://app.example.test";
    const gateway = await sharedUsers({ cors: { origins: [origin] } });
    const { id } = await connect(gateway, { token: "owner" });
    const asking = {
      origin,
      "access-control-request-method": "DELETE",
      "access-control-request-headers": "authorization",
    };
    const responses = [
      await gateway.fetch("/v2/rpc", { method: "OPTIONS", headers: asking }),
      await gateway.fetch("/v2/rpc", { headers: { origin } }),
      await gateway.fetch(`/v1/acp/other-than-${id}`, {
        token: "owner",
        headers: { origin, accept: "text/event-stream" },
      }),
    ];
    for (const response of responses) {
      expect(response.headers.get("access-control-allow-origin"), String(response.status)).toBe(origin);
      expect(response.headers.get("access-control-expose-headers")).toContain("x-acp-connection-id");
      await response.body?.cancel();
    }
    const foreign = await look(gateway, { origin: "https://other.test", authorization: "Bearer owner" });
    expect(foreign.headers).not.toHaveProperty("access-control-allow-origin");
  });
});

describe("OIDC", () => {
  async function serveOidc(settings = {}, start = sharedGateway) {
    const issuer = await startIssuer();
    const oidc = { issuer: issuer.url, audience: "gateway", ...settings };
    return {
      issuer,
      gateway: await start({ auth: { oidc, tokens: [{ name: "ops", token: "ops", admin: true }] } }),
    };
  }

  test("a subject gets a workspace of its own, and never a static user's name", async () => {
    const { issuer, gateway } = await serveOidc({}, serve);
    const ops = await connect(gateway, { token: "ops" });
    const opsSession = await ops.newSession();
    const folders = new Set([(await ops.call("session/list")).sessions[0].cwd]);
    for (const sub of ["ops", "../ops"]) {
      const client = await connect(gateway, { token: await issuer.sign({ sub }) });
      expect((await client.prompt(await client.newSession(), "hello")).text).toBe("hello");
      await expect(client.load(opsSession)).rejects.toMatchObject(refusal("session_not_found"));
      const [{ cwd }] = (await client.call("session/list")).sessions;
      expect(cwd).toMatch(/\/workspaces\/[^/]+$/);
      folders.add(cwd);
    }
    expect(folders.size).toBe(3);
  });

  test("a token must be signed by the issuer, for this audience, and in date", async () => {
    const { issuer, gateway } = await serveOidc();
    const sub = "ci";
    const forged = { ...(await newKey()), jwk: issuer.key.jwk };
    const bad = {
      audience: await issuer.sign({ sub, aud: "other" }),
      issuer: await issuer.sign({ sub, iss: `${issuer.url}/other` }),
      expired: await issuer.sign({ sub, exp: Math.floor(Date.now() / 1000) - 60 }),
      "no expiry": await issuer.sign({ sub, exp: undefined }),
      "no subject": await issuer.sign({}),
      forged: await issuer.sign({ sub }, forged),
      unsigned: new UnsecuredJWT({ sub, iss: issuer.url, aud: "gateway" }).setExpirationTime("1h").encode(),
      garbage: "a.b.c",
    };
    expect(await statusWith(gateway, await issuer.sign({ sub }))).toBe(200);
    for (const [fault, token] of Object.entries(bad))
      expect(await statusWith(gateway, token), fault).toBe(401);
  });

  test("a new key is picked up with no restart, and the withdrawn one then fails", async () => {
    const { issuer, gateway } = await serveOidc();
    expect(await statusWith(gateway, await issuer.sign({ sub: "ci" }))).toBe(200);
    const withdrawn = issuer.key;
    await issuer.rotate();
    const token = await issuer.sign({ sub: "ci" });
    await until(async () => expect(await statusWith(gateway, token)).toBe(200));
    expect(await statusWith(gateway, await issuer.sign({ sub: "other" }, withdrawn))).toBe(401);
  });

  test("an issuer that is down gives 503 to its own users only, until it is back", async () => {
    const { issuer, gateway } = await serveOidc();
    const token = await issuer.sign({ sub: "ci" });
    issuer.state.down = true;
    expect(await statusWith(gateway, token)).toBe(503);
    expect(await statusWith(gateway, "ops")).toBe(200);
    expect(await statusWith(gateway, "wrong")).toBe(401);
    issuer.state.down = false;
    await until(async () => expect(await statusWith(gateway, token)).toBe(200));
  });

  test("another claim can name users and admins, but not an unverified address", async () => {
    const email = "admin@example.test";
    const { issuer, gateway } = await serveOidc({ userClaim: "email", admins: [email] }, serve);
    await (await connect(gateway, { token: "ops" })).newSession({ cwd: ".." }).catch(() => {});
    const recordsFor = async (claims) =>
      (await look(gateway, { authorization: `Bearer ${await issuer.sign(claims)}` })).body.records;
    await until(async () => expect(await recordsFor({ email, email_verified: true })).toHaveLength(1));
    expect(await recordsFor({ email: "ci@example.test", email_verified: true })).toEqual([]);
    expect(await statusWith(gateway, await issuer.sign({ email, email_verified: false }))).toBe(401);
    expect(await statusWith(gateway, await issuer.sign({ email }))).toBe(401);
    await until(() => expect(gateway.stderr).toContain('email_verified\\" is not true'));
  });

  test("ordinary clock skew is allowed for, and the log says why a token is refused", async () => {
    const { issuer, gateway } = await serveOidc();
    const now = Math.floor(Date.now() / 1000);
    const statusOf = async (claims) => statusWith(gateway, await issuer.sign({ sub: "a", ...claims }));
    expect([await statusOf({ nbf: now + 30 }), await statusOf({ exp: now - 20 })]).toEqual([200, 200]);
    const wrong = [{ iss: `${issuer.url}/` }, { aud: "other" }, { aud: "other" }, { nbf: now + 600 }];
    for (const claims of wrong) expect(await statusOf(claims)).toBe(401);
    await until(() =>
      expect(gateway.logs.flatMap(({ reason }) => reason ?? [])).toEqual([
        expect.stringContaining(`Its "iss" is "${issuer.url}/", and auth.oidc.issuer must be exactly that`),
        'Its "aud" is "other", and auth.oidc.audience is "gateway".',
        expect.stringContaining("Check the clocks"),
      ]),
    );
  });

  test("a token that expires starts nothing more, and what it has started finishes, also past a reload", async () => {
    const { issuer, gateway } = await serveOidc();
    // The gateway allows a minute for skew.
    const token = await issuer.sign({ sub: "a", exp: Math.ceil(Date.now() / 1000) - 55 });
    const release = join(gateway.folder, "release");
    const prompt = script(["waitForFile", release], ["say", "done"]);
    const run = gateway.fetch("/v2/runs", { token, json: { prompt } });
    const client = await TRANSPORTS["/acp over a WebSocket"](gateway, { token });
    const turn = client.prompt(await client.open(), prompt);
    await until(() =>
      expect(client.call("session/list", {})).rejects.toMatchObject(refusal("token_expired")),
    );
    await gateway.reload();
    // A request that checks a token, as the reload has just done for the open ones.
    expect(await statusWith(gateway, await issuer.sign({ sub: "b" }))).toBe(200);
    writeFileSync(release, "");
    expect(await turn).toEqual({ stopReason: "end_turn" });
    expect((await (await run).json()).results).toMatchObject([{ text: "done" }]);
    await until(() => expect(client.call("_gateway/ping", {})).rejects.toThrow());
  });
});

describe("allowances", () => {
  const connectOwner = async (settings) => {
    const gateway = await sharedUsers({}, settings);
    return { gateway, owner: await connect(gateway, { token: "owner" }) };
  };

  test("an agent that is not the user's looks like one that does not exist", async () => {
    const { owner } = await connectOwner({ agents: ["scripted"] });
    await expect(
      owner.newSession({ _meta: { "sandboxagent.dev": { agent: "mock" } } }),
    ).rejects.toMatchObject({
      data: { code: "unknown_agent", agents: ["scripted"] },
    });
  });

  test("maxSessions holds for requests that race and for forks, and a delete makes room", async () => {
    const { gateway, owner } = await connectOwner({ maxSessions: 2 });
    const first = await owner.newSession();
    await Promise.allSettled(Array.from({ length: 6 }, () => owner.newSession()));
    expect((await owner.call("session/list")).sessions.length).toBeLessThanOrEqual(2);
    await owner.newSession().catch(() => {});
    await expect(owner.newSession()).rejects.toMatchObject(refusal("quota_exceeded"));
    await expect(owner.call("session/fork", { sessionId: first, cwd: "/" })).rejects.toMatchObject(
      refusal("quota_exceeded"),
    );
    await (await connect(gateway, { token: "stranger" })).newSession();
    await owner.call("session/delete", { sessionId: first });
    await owner.newSession();
  });

  test("maxStorage refuses the next prompt, until a session is deleted", async () => {
    const { owner } = await connectOwner({ maxStorage: "10KB" });
    const [full, other] = [await owner.newSession(), await owner.newSession()];
    await owner.prompt(full, script(["big", 20_000]));
    await expect(owner.prompt(other, "hello")).rejects.toMatchObject(refusal("quota_exceeded"));
    await owner.call("session/delete", { sessionId: full });
    expect((await owner.prompt(other, "hello")).text).toBe("hello");
  });

  test("a user over their rate is told when to retry, and can still cancel", async () => {
    const { gateway, owner } = await connectOwner({ requestsPerMinute: 3 });
    const sessionId = await owner.newSession();
    const turn = owner.prompt(sessionId, script(["say", "started"], ["waitForCancel"]));
    await until(() => expect(owner.text(sessionId)).toBe("started"));
    await expect(owner.call("session/list")).rejects.toMatchObject({
      data: { code: "rate_limited", retryAfterMs: expect.any(Number) },
    });
    await (await connect(gateway, { token: "stranger" })).call("session/list");
    await owner.acp.cancel({ sessionId });
    expect((await turn).stopReason).toBe("cancelled");
  });
});
