import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { refusal, script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { sessionsOf } from "../support/clients/runs.ts";
import { TRANSPORTS } from "../support/clients/transports.ts";
import { until } from "../support/gateway.ts";
import { startIssuer } from "../support/servers/issuer.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { listTokens, makeToken, revokeToken, whoIs } from "../support/tokens.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

test("a token acts as its owner, makes no more tokens, and is shown only once", async () => {
  const gateway = await sharedUsers();
  const { id, token } = await makeToken(gateway, "owner", { name: " laptop " });
  const [listed] = await listTokens(gateway, "owner");
  expect(listed).toMatchObject({ id, name: "laptop", kind: "personal", lastUsedAt: null });
  expect(Math.round((Date.parse(listed.expiresAt) - Date.now()) / 86_400_000)).toBe(90);

  expect(await whoIs(gateway, token)).toMatchObject({ name: gateway.nameOf("owner"), admin: false });
  await until(async () => expect((await listTokens(gateway, "owner"))[0].lastUsedAt).not.toBeNull());
  expect([listed.current, (await listTokens(gateway, token))[0].current]).toEqual([false, true]);
  expect(await makeToken(gateway, token)).toMatchObject({ status: 403, code: "policy_denied" });
  expect(await whoIs(gateway, `acpg_${"0".repeat(64)}`)).toMatchObject({ status: 401 });

  const files = readdirSync(gateway.dataDir).filter((name) => name.startsWith("gateway.db"));
  const stored = files.map((name) => readFileSync(join(gateway.dataDir, name), "latin1")).join();
  expect(stored).toContain(id);
  expect(JSON.stringify([stored, gateway.stderr, await listTokens(gateway, "ops")])).not.toContain(
    token.slice(5),
  );
});

test("only its owner and an admin can see or revoke a token, and the audit says who did", async () => {
  const gateway = await sharedUsers();
  const { id, token } = await makeToken(gateway, "owner");
  const user = gateway.nameOf("owner");
  expect(await listTokens(gateway, "stranger")).toEqual([]);
  expect(await listTokens(gateway, "stranger", user)).toEqual([]);
  expect(await listTokens(gateway, "ops", user)).toMatchObject([{ id, user }]);
  expect([await revokeToken(gateway, "stranger", id), await revokeToken(gateway, "ops", "%00")]).toEqual([
    404, 404,
  ]);
  expect(await whoIs(gateway, token)).toMatchObject({ name: user });
  expect([await revokeToken(gateway, "ops", id), await revokeToken(gateway, "ops", id)]).toEqual([204, 404]);
  expect(await whoIs(gateway, token)).toMatchObject({
    status: 401,
    detail: expect.stringContaining("revoked"),
  });
  await until(async () =>
    expect((await gateway.audit("owner", { event: "token" })).records).toMatchObject([
      { by: gateway.nameOf("ops"), subject: { id, change: "revoked" } },
      { by: user, subject: { id, change: "created" } },
    ]),
  );
});

test("revoking a token ends its socket, stream and run, and no other token's", async () => {
  const gateway = await sharedUsers();
  const [doomed, kept] = [await makeToken(gateway, "owner"), await makeToken(gateway, "owner")];
  const { token } = doomed;
  const bystander = await TRANSPORTS["/acp over a WebSocket"](gateway, { token: kept.token });
  const socket = await TRANSPORTS["/acp over a WebSocket"](gateway, { token });
  const prompt = script(["say", "started"], ["waitForCancel"]);
  const turn = socket.prompt(await socket.open(), prompt).catch(() => "cut");
  const hello = { jsonrpc: "2.0", id: 1, method: "initialize", params: { protocolVersion: 1 } };
  await gateway.fetch("/v1/acp/mine", { token, json: hello });
  const headers = { accept: "text/event-stream" };
  const stream = await gateway.fetch("/v1/acp/mine", { token, headers });
  const run = await gateway.fetch("/v2/runs", { token, headers, json: { prompt } });
  expect([stream.status, run.status]).toEqual([200, 200]);
  await until(() => expect(socket.said()).toBe("started"));

  await revokeToken(gateway, "owner", doomed.id);
  expect(await turn).toBe("cut");
  await stream.text();
  await expect(run.text()).rejects.toThrow();
  expect(await bystander.prompt(await bystander.open(), "hello")).toMatchObject({ stopReason: "end_turn" });
});

test("revoking a token cancels a run that it waits for, though the run could outlive its caller", async () => {
  const gateway = await sharedUsers();
  const { id, token } = await makeToken(gateway, "owner");
  const json = { prompt: script(["waitForCancel"]) };
  const send = (token) => gateway.fetch("/v2/runs", { token, json, headers: { "idempotency-key": "one" } });
  const waiting = send(token).catch(() => "cut");
  await until(async () => expect(await sessionsOf(gateway, "owner")).toMatchObject([{ state: "running" }]));
  await revokeToken(gateway, "owner", id);
  expect(await waiting).toBe("cut");
  expect((await (await send("owner")).json()).results).toMatchObject([{ stopReason: "cancelled" }]);
});

test("a token that expires starts nothing more, and its turn finishes", async () => {
  const gateway = await sharedUsers();
  const { token } = await makeToken(gateway, "owner", { expiresIn: "4s" });
  const release = join(gateway.folder, "release");
  const client = await TRANSPORTS["/acp over a WebSocket"](gateway, { token });
  const turn = client.prompt(await client.open(), script(["waitForFile", release]));
  await until(() => expect(client.call("session/list", {})).rejects.toMatchObject(refusal("token_expired")));
  expect(await whoIs(gateway, token)).toMatchObject({
    status: 401,
    detail: expect.stringContaining("expired at"),
  });
  expect(await listTokens(gateway, "owner")).toEqual([]);
  await gateway.reload();
  writeFileSync(release, "");
  expect(await turn).toMatchObject({ stopReason: "end_turn" });
});

test("a token follows its owner's place in the config", async () => {
  const gateway = await sharedUsers();
  const [admins, owners] = [await makeToken(gateway, "ops"), await makeToken(gateway, "owner")];
  expect(await whoIs(gateway, admins.token)).toMatchObject({ admin: true });
  await gateway.reload({ auth: { tokens: [{ ...TOKENS[0], admin: false }, TOKENS[2]] } });
  expect(await whoIs(gateway, admins.token)).toMatchObject({ admin: false });
  expect(await whoIs(gateway, owners.token)).toMatchObject({ status: 401 });
});

test("a bad name or lifetime is refused, and so is a token too many", async () => {
  const gateway = await sharedUsers();
  const names = ["", " ", "a\nb", "a\0", "x".repeat(101)].map((name) => ({ name }));
  const lifetimes = [30, "soon", "0s", "367d"].map((expiresIn) => ({ expiresIn }));
  for (const json of [...names, ...lifetimes])
    expect(await makeToken(gateway, "owner", json), JSON.stringify(json)).toMatchObject({ status: 400 });
  const made = await Promise.all(Array.from({ length: 103 }, () => makeToken(gateway, "owner")));
  expect(made.filter(({ code }) => code === "quota_exceeded")).toHaveLength(3);
  expect(await makeToken(gateway, "stranger")).toHaveProperty("token");
});

test("the command makes, lists and revokes tokens", async () => {
  const gateway = await sharedUsers();
  const run = (token, ...args) =>
    runCommand(["token", ...args], gateway.folder, {
      ACP_GATEWAY_URL: gateway.url,
      ACP_GATEWAY_TOKEN: token,
    });
  const user = gateway.nameOf("owner");
  const { stdout: token } = await run("owner", "create", "ci", "--expires-in", "1h");
  const { id } = await makeToken(gateway, "owner");
  expect((await run(token, "list")).stdout).toMatch(new RegExp(`^\\w+ +${user} +ci +\\d.* UTC`, "m"));
  expect((await run("owner", "revoke", id)).stdout).toBe(`Revoked ${id}.`);
  expect(await run("ops", "revoke", "--user", user)).toMatchObject({ exitCode: 0 });
  expect(await run(token, "list")).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("revoked") });
});

describe("an OIDC owner", () => {
  async function withGroups(settings) {
    const issuer = await startIssuer();
    const oidc = {
      issuer: issuer.url,
      audience: "gateway",
      groups: ["team"],
      adminGroups: ["leads"],
      ...settings,
    };
    const gateway = await sharedGateway({ auth: { oidc } });
    const sub = gateway.nameOf("person");
    return { gateway, sign: (groups, more) => issuer.sign({ sub, groups, ...more }) };
  }

  test("their tokens follow the newest groups that the issuer has given", async () => {
    const { gateway, sign } = await withGroups();
    const iat = Math.floor(Date.now() / 1000);
    const { token } = await makeToken(gateway, await sign(["leads"], { iat: iat - 30 }));
    expect(await whoIs(gateway, token)).toMatchObject({ admin: true });
    await whoIs(gateway, await sign(["team"], { iat: iat - 20 }));
    await whoIs(gateway, await sign(["leads"], { iat: iat - 25 }));
    // It says nothing of groups.
    expect(await whoIs(gateway, await sign(undefined, { iat: iat - 15 }))).toMatchObject({ status: 403 });
    expect(await whoIs(gateway, token)).toMatchObject({ admin: false });

    const socket = await TRANSPORTS["/acp over a WebSocket"](gateway, { token });
    expect(await whoIs(gateway, await sign(["sales"], { iat }))).toMatchObject({ status: 403 });
    expect(await whoIs(gateway, token)).toMatchObject({ status: 401 });
    await until(() => expect(socket.call("session/list", {})).rejects.toThrow());
  });

  test("their tokens stop when they have stayed away, until they are back", async () => {
    const { gateway, sign } = await withGroups({ maxAbsence: "1h" });
    const { token } = await makeToken(gateway, await sign(["team"], { iat: Date.now() / 1000 - 3700 }));
    expect(await whoIs(gateway, token)).toMatchObject({
      detail: expect.stringContaining("not signed in for too long"),
    });
    await whoIs(gateway, await sign(["team"]));
    expect(await whoIs(gateway, token)).toHaveProperty("name");
  });
});
