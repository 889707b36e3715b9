import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { refusal } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { scripted, serve } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const SIGN_IN = { methodId: "key", token: "hush-beside-meta", _meta: { vendor: { apiKey: "hush-sign-in" } } };
const SERVERS = [
  {
    type: "http",
    name: "docs",
    url: "https://docs.example.com/mcp",
    headers: [{ name: "Authorization", value: "Bearer hush-header" }],
  },
];
const policy = { mcpUrls: ["https://docs.example.com/*"] };
const agents = { scripted: scripted({ env: { RESTORE: "load" }, passMeta: ["vendor"], trace: true }) };

/** The parameters that the session's worker was last given with this method, as the agent saw them. */
async function given(client, sessionId, name) {
  return (await client.report(sessionId)).received.findLast(({ method }) => method === name)?.params;
}

test("secrets reach no log, database or trace, even when the agent's errors repeat them", async () => {
  const auth = { tokens: [{ name: "ops", token: "hush-token" }] };
  const gateway = await serve({ agents, policy, auth, logLevel: "debug" });
  const client = await connectRaw(gateway, {
    token: "hush-token",
    hello: { _meta: { vendor: "hush-hello" } },
  });
  await client.call("authenticate", SIGN_IN);
  const sessionId = await client.newSession({ mcpServers: SERVERS, _meta: { vendor: "hush-setup" } });
  await expect(client.run(sessionId, ["blurt", "exit"])).rejects.toMatchObject(refusal("agent_exited"));
  await expect(client.run(sessionId, ["blurt", "fail"])).rejects.toMatchObject({
    code: 401,
    message: expect.stringContaining('"apiKey":"[removed]"'),
  });
  await client.run(sessionId, ["say", "ordinary-words"]);
  await gateway.stop("SIGKILL");

  const files = readdirSync(gateway.dataDir).filter((name) => name.startsWith("gateway.db"));
  const stored = files.map((name) => readFileSync(join(gateway.dataDir, name), "latin1")).join("");
  expect(stored).toContain("ordinary-words");
  expect(stored).toMatch(/"direction":"to-agent"[^\n]{0,80}"method":"authenticate"/);
  expect((stored + gateway.stderr).match(/hush-[a-z-]+/g)).toBeNull();
});

test("after a restart, a session needs its servers' secrets again before it goes on", async () => {
  const gateway = await sharedGateway({ agents, policy });
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession({ mcpServers: SERVERS });
  await client.run(sessionId);
  await client.call("session/close", { sessionId });
  expect((await given(client, sessionId, "session/load")).mcpServers).toEqual(SERVERS);
  await gateway.restart();
  await client.listen();
  await client.load(sessionId);
  await expect(client.run(sessionId)).rejects.toMatchObject({
    data: { code: "credentials_required", missing: "mcp" },
  });
  await client.load(sessionId, { mcpServers: SERVERS });
  expect((await given(client, sessionId, "session/load")).mcpServers).toEqual(SERVERS);
});

test("after a restart, a session that was signed in with a secret needs authenticate again", async () => {
  const gateway = await sharedGateway({ agents, policy });
  const client = await connectRaw(gateway);
  await client.call("authenticate", SIGN_IN);
  const sessionId = await client.newSession();
  await gateway.restart();
  await client.listen();
  await expect(client.run(sessionId)).rejects.toMatchObject({
    data: { code: "credentials_required", missing: "sign-in" },
  });
  await client.call("authenticate", SIGN_IN);
  expect(await given(client, sessionId, "authenticate")).toEqual(SIGN_IN);
});
