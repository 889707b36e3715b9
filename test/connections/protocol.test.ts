import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { refusal } from "../support/clients/client.ts";
import { connectRaw, RawClient } from "../support/clients/raw-client.ts";
import { scratch, scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const serveAgent = (settings, config = {}) =>
  sharedGateway({ agents: { scripted: scripted(settings) }, ...config });
const answering = (answer) => ({ env: { INITIALIZE: JSON.stringify(answer) } });
const lastOf = ({ received }, name) => received.findLast(({ method }) => method === name)?.params;

test("a method that configures the process is refused however it is addressed, unless it is listed", async () => {
  const client = await connectRaw(await serveAgent({ passMethods: ["auth/status"] }));
  const sessionId = await client.newSession();
  const refused = ["providers/set", "providers/disable", "authentication/logout", "proxy/initialize"];
  for (const method of refused) {
    await client.post({ method, params: { sessionId } });
    for (const params of [{}, { sessionId }]) {
      await expect(client.call(method, params)).rejects.toThrow("agents.scripted.passMethods");
    }
  }
  for (const method of ["auth/status", "session/set_title", "_vendor/steer"]) {
    await expect(client.call(method, { sessionId })).rejects.toThrow("Method not found");
  }
  const { received } = await client.report(sessionId);
  expect(received.slice(2).map(({ method }) => method)).toEqual([
    "auth/status",
    "session/set_title",
    "_vendor/steer",
  ]);
});

test("nothing is advertised that would be refused, or that names the server's programs", async () => {
  const gateway = await serveAgent(
    answering({
      agentCapabilities: {
        sessionCapabilities: { options: {}, archive: {}, title: {} },
        _meta: { vendor: { promptQueueing: true, other: 1 } },
      },
      authMethods: [
        { id: "key", name: "Key" },
        { id: "new", name: "Terminal", type: "terminal", args: ["login"] },
        { id: "old", name: "Terminal", _meta: { "terminal-auth": { command: "/srv/agent" } } },
      ],
    }),
  );
  const { agentCapabilities, authMethods } = await new RawClient(gateway).call("initialize", {
    protocolVersion: 1,
  });
  expect(Object.keys(agentCapabilities.sessionCapabilities)).toEqual([
    "title",
    "list",
    "resume",
    "close",
    "delete",
  ]);
  expect(agentCapabilities._meta).toEqual({ vendor: { other: 1 } });
  expect(authMethods).toEqual([{ id: "key", name: "Key" }]);
});

test("an agent that speaks another version of ACP is refused, with the cause", async () => {
  await expect(connectRaw(await serveAgent(answering({ protocolVersion: 2 })))).rejects.toMatchObject({
    ...refusal("agent_exited"),
    message: expect.stringContaining("it speaks ACP version 2, and the gateway speaks 1"),
  });
});

test("a client gets only the updates and options that it has declared", async () => {
  const gateway = await sharedGateway();
  const session = { notices: {}, compaction: {}, configOptions: { boolean: {} } };
  const able = await connectRaw(gateway, { hello: { clientCapabilities: { plan: {}, session } } });
  const sessionId = await able.newSession();
  const kinds = ["notice", "compaction_update", "compaction_summary_chunk", "plan_update", "plan"];
  const configOptions = [
    { id: "fast", name: "Fast", type: "boolean", currentValue: true },
    { id: "effort", name: "Effort", type: "select", currentValue: "low", options: [] },
  ];
  const updates = [
    ...kinds.map((sessionUpdate) => ({ sessionUpdate })),
    { sessionUpdate: "config_option_update", configOptions },
  ];
  await able.run(sessionId, ...updates.map((update) => ["update", update]));
  expect(able.all("session/update").map(({ update }) => update)).toEqual(updates);
  expect((await able.load(sessionId)).configOptions).toEqual(configOptions);

  const plain = await connectRaw(gateway);
  expect((await plain.load(sessionId)).configOptions).toEqual(configOptions.slice(1));
  expect(
    plain
      .all("session/update")
      .slice(1)
      .map(({ update }) => update),
  ).toEqual([
    { sessionUpdate: "plan" },
    { sessionUpdate: "config_option_update", configOptions: configOptions.slice(1) },
  ]);
});

test("a load or resume gives the agent its new directories and system prompt, also when it comes in a turn", async () => {
  const gateway = await serveAgent({ env: { RESTORE: "resume" } });
  const [first, second] = ["first", "second"].map((name) => join(gateway.workspace, name));
  for (const folder of [first, second]) mkdirSync(folder);
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession({
    additionalDirectories: [first],
    systemPrompt: { text: "old" },
  });
  const setup = async () => lastOf(await client.report(sessionId), "session/resume");

  const turn = await client.start(sessionId, ["say", "working"], ["waitForCancel"]);
  await client.said("working");
  const wanted = { additionalDirectories: [second], systemPrompt: { text: "new" } };
  await client.call("session/resume", { sessionId, cwd: "/", ...wanted });
  await client.cancel(sessionId);
  await client.answerTo(turn);
  expect(await setup()).toMatchObject(wanted);

  await client.load(sessionId, { _meta: { "acp-gateway": { turns: 1 } } });
  expect(await setup()).toMatchObject(wanted);
  await client.load(sessionId);
  expect(await setup()).toMatchObject({ ...wanted, additionalDirectories: [] });
});

test("a delete reaches an agent that has one, for each record that the session left, also by retention", async () => {
  const DELETES = join(scratch(), "deletes");
  const settings = { env: { DELETES, RESTORE: "load", FAULT: "refuse-load" } };
  const gateway = await serveAgent(settings);
  const deleted = () => readFileSync(DELETES, "utf8").trim().split("\n");
  const client = await connectRaw(gateway);
  const [sessionId, old] = [await client.newSession(), await client.newSession()];
  const records = [(await client.report(sessionId)).sessionId];
  await client.call("session/close", { sessionId });
  records.push((await client.report(sessionId)).sessionId);
  await client.call("session/delete", { sessionId });
  await until(() => expect(deleted()).toEqual(records));

  records.push((await client.report(old)).sessionId);
  await gateway.reload({ agents: { scripted: scripted(settings) }, retention: "100ms" });
  await until(() => expect(deleted()).toEqual(records));
});

test("a terminal's escape sequences around a message do not lose it", async () => {
  const client = await connectRaw(await sharedGateway());
  const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text: "x" } };
  const line = JSON.stringify({
    jsonrpc: "2.0",
    method: "session/update",
    params: { sessionId: "$SESSION", update },
  });
  const wrapped = [
    `\x1b]0;my {"title"}\x07${line}`,
    `\x1b]2;title\x1b\\\x1b[?25l${line}\x1b[0m\r`,
    `\ufeff${line}`,
  ];
  const { text } = await client.run(await client.newSession(), ["raw", `${wrapped.join("\n")}\n`]);
  expect(text).toBe("xxx");
});

test("a replay that follows the answer to session/load stays out of the next reply", async () => {
  const client = await connectRaw(await serveAgent({ env: { RESTORE: "load", FAULT: "late-replay" } }));
  const sessionId = await client.newSession();
  await client.run(sessionId, ["say", "first"]);
  // An agent that stalls for longer than the gateway waits gets its replay through.
  await until(async () => {
    await client.call("session/close", { sessionId });
    expect((await client.run(sessionId, ["sleep", 50], ["say", "second"])).text).toBe("second");
  });
});

test("a login made elsewhere is seen at the next request, and the agent's own record is kept for it", async () => {
  const LOGIN = join(scratch(), "login");
  const gateway = await serveAgent({ env: { LOGIN, RESTORE: "load" }, pool: { warm: 1 } });
  const client = await connectRaw(gateway);
  await expect(client.newSession()).rejects.toMatchObject({ code: -32000 });
  await until(async () =>
    expect((await (await gateway.fetch("/v2/agents")).json()).agents[0].pool.spares).toBe(1),
  );
  writeFileSync(LOGIN, "");
  const sessionId = await client.newSession();
  await client.run(sessionId, ["say", "first"]);

  rmSync(LOGIN);
  await gateway.restart();
  const later = await connectRaw(gateway);
  await expect(later.run(sessionId, ["say", "second"])).rejects.toMatchObject({ code: -32000 });
  writeFileSync(LOGIN, "");
  expect(await later.run(sessionId, ["say", "second"])).toEqual({ stopReason: "end_turn", text: "second" });
});
