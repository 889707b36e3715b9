import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MAX_VALUES, tooComplex } from "../../src/rpc/limits.ts";
import { refusal } from "../support/clients/client.ts";
import { connectRaw, RawClient } from "../support/clients/raw-client.ts";
import { until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { serveUsers, sharedUsers } from "../support/users.ts";

const MB = 2 ** 20;
const owner = (gateway, options) => connectRaw(gateway, { token: "owner", ...options });

async function expectStrangerServed(gateway) {
  const stranger = await connectRaw(gateway, { token: "stranger" });
  expect((await stranger.run(await stranger.newSession(), ["big", MB])).text).toHaveLength(MB);
}

test("values are counted, and not the commas and brackets in strings", () => {
  expect(tooComplex("It", JSON.stringify(Array(MAX_VALUES).fill(0)))).toBeUndefined();
  expect(tooComplex("It", JSON.stringify(Array(MAX_VALUES + 1).fill(0)))?.message).toContain("values");
  expect(tooComplex("It", JSON.stringify(["[{,".repeat(MAX_VALUES)]))).toBeUndefined();
});

test("an agent that floods its output is stopped, with the cause", async () => {
  const client = await owner(await sharedUsers());
  const sessionId = await client.newSession();
  await expect(client.run(sessionId, ["flood", "y\n", 30_000])).rejects.toThrow(
    "lines in a row that are not JSON-RPC",
  );
  await expect(client.run(sessionId, ["flood", "y", 60_000])).rejects.toMatchObject(
    refusal("message_too_large"),
  );
  expect((await client.run(sessionId, ["say", "fine"])).text).toBe("fine");
});

test("what would be parsed slowly or kept is refused by its size", async () => {
  const gateway = await sharedUsers();
  const client = await owner(gateway);
  const tooLarge = refusal("message_too_large");
  const values = Array(MAX_VALUES).fill({});
  const text = "x".repeat(MB);
  await expect(client.call("_gateway/ping", { values })).rejects.toMatchObject(tooLarge);
  expect((await gateway.fetch("/v2/runs", { token: "owner", json: { prompt: values } })).status).toBe(413);
  await expect(owner(gateway, { hello: { _meta: { text } } })).rejects.toMatchObject(tooLarge);
  await expect(client.newSession({ unknown: text })).rejects.toMatchObject(tooLarge);
  await expect(client.load(await client.newSession(), { systemPrompt: text })).rejects.toMatchObject(
    tooLarge,
  );
  await expect(client.call("authenticate", { methodId: "key", text })).rejects.toMatchObject(tooLarge);
  await expect(client.call("session/list", {}, { id: text })).rejects.toThrow("id has up to 1024 characters");
});

test("a user's connections are bounded in bytes, and closing one makes room", async () => {
  const gateway = await sharedUsers();
  const hello = { protocolVersion: 1, _meta: { text: "x".repeat(MB - 1024) } };
  const open = async () => {
    const client = new RawClient(gateway, { token: "owner" });
    await client.call("initialize", hello);
    return client;
  };
  const clients = [];
  for (let count = 0; count < 127; count++) clients.push(await open());
  await expect(open()).rejects.toMatchObject(refusal("quota_exceeded"));
  await expectStrangerServed(gateway);
  await clients[0].http({ method: "DELETE" });
  await open();
});

test("an agent's waiting requests are bounded in bytes, and an admin can still list and answer them", async () => {
  const gateway = await sharedUsers();
  const client = new RawClient(gateway, { token: "owner" });
  await client.call("initialize", { protocolVersion: 1 });
  await client.listen();
  const sessionId = await client.newSession();
  await client.start(sessionId, ["bigPermissions", 7, 20 * MB]);
  await client.said("quota_exceeded");
  const list = async () => (await (await gateway.fetch("/v2/approvals", { token: "ops" })).json()).approvals;
  await until(async () => expect(await list()).toHaveLength(5));
  const [first] = await list();
  expect(first.toolCall).toEqual({
    toolCallId: "big",
    kind: "other",
    title: "Big (too large to show whole)",
  });
  await expectStrangerServed(gateway);
  const answer = await gateway.fetch(`/v2/approvals/${first.id}`, { token: "ops", json: { optionId: "no" } });
  expect(answer.status).toBe(204);
});

test("clients that do not read are bounded in bytes together", async () => {
  const gateway = await sharedUsers();
  const writer = await owner(gateway);
  const sessionId = await writer.newSession();
  await writer.run(sessionId, ["big", 30 * MB]);
  const proxy = await tcpProxy(gateway);
  proxy.stall();
  for (let count = 0; count < 5; count++) {
    const reader = new RawClient(gateway, { token: "owner" });
    await reader.call("initialize", { protocolVersion: 1 });
    const headers = { authorization: "Bearer owner", "x-acp-connection-id": reader.id };
    fetch(`${proxy.url}/v2/rpc`, { headers }).catch(() => {});
    await reader.post({ id: "load", method: "session/load", params: { sessionId, cwd: "/" } });
  }
  await until(() => expect(gateway.stderr).toContain("closing a connection that does not read"));
  await expectStrangerServed(gateway);
});

test("maxStorage ends a running turn, and counts prompts and set-up before they are stored", async () => {
  const gateway = await serveUsers({}, { maxStorage: "1MB" });
  const client = await owner(gateway);
  const full = { data: { code: "quota_exceeded", quota: "maxStorage" } };
  const unknown = "x".repeat(0.6 * MB);
  const padded = await client.newSession({ unknown });
  await expect(client.newSession({ unknown })).rejects.toMatchObject(full);
  await expect(client.run(padded, ["say", unknown])).rejects.toMatchObject(full);
  await client.call("session/delete", { sessionId: padded });

  const sessionId = await client.newSession();
  await expect(client.run(sessionId, ["burst", 100_000, 1000])).rejects.toMatchObject(full);
  // The reserve has a fixed size, whatever is stored.
  const files = readdirSync(gateway.dataDir)
    .filter((name) => name !== "gateway.reserve")
    .map((name) => statSync(join(gateway.dataDir, name)).size);
  expect(files.reduce((sum, size) => sum + size)).toBeLessThan(10 * MB);
  await client.call("session/delete", { sessionId });
  expect((await client.run(await client.newSession(), ["say", "room"])).text).toBe("room");
});
