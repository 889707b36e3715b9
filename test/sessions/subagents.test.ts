import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { choose, refusal, script } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { TRANSPORTS } from "../support/clients/transports.ts";
import { scripted, until } from "../support/gateway.ts";
import { exitOf, isRunning } from "../support/processes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const hello = { clientCapabilities: { subagents: {} } };
const chunk = (text) => ({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
const announce = (state) => [
  "update",
  { sessionUpdate: "subagent_update", sessionId: "kid", state: { state } },
];
const childSays = (text) => ["notify", "session/update", { sessionId: "kid", update: chunk(text) }];
const options = [{ optionId: "yes", name: "Yes", kind: "allow_once" }];
const childAsks = [
  "request",
  "session/request_permission",
  { sessionId: "kid", toolCall: { toolCallId: "t" }, options },
];
const statesOf = (client) => client.all("session/update").flatMap(({ update }) => update.state?.state ?? []);
const restoring = { agents: { scripted: scripted({ env: { RESTORE: "resume" } }) } };

test("a subagent gets an id of the gateway's, and belongs to its parent's log", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway, { hello });
  const sessionId = await client.newSession();
  const content = [{ type: "session", sessionId: "kid" }];
  const turn = client.run(
    sessionId,
    ["update", { sessionUpdate: "subagent_update", sessionId: "kid" }],
    ["update", { sessionUpdate: "tool_call", toolCallId: "task", title: "Delegate", content }],
    ["update", { sessionUpdate: "session_message_chunk", senderSessionId: "s1", recipientSessionId: "kid" }],
    childSays("from the child"),
    ["request", "_vendor/ask", { sessionId: "kid" }],
  );
  const { id, params } = await client.received("_vendor/ask");
  const [{ sessionId: child }, toolCall, message] = client.all("session/update").map(({ update }) => update);
  expect(["kid", sessionId]).not.toContain(child);
  expect(params.sessionId).toBe(child);
  expect(toolCall.content).toEqual([{ type: "session", sessionId: child }]);
  expect(message).toMatchObject({ senderSessionId: sessionId, recipientSessionId: child });
  expect(await client.call("_scripted/echo", { sessionId: child })).toEqual({ echo: { sessionId: "kid" } });
  await client.post({ id, result: {} });
  await turn;
  const reader = await connectRaw(gateway, { hello });
  await reader.load(sessionId);
  expect(reader.text(child)).toBe("from the child");
  await expect(reader.load(child)).rejects.toMatchObject(refusal("session_not_found"));

  const unaware = await connectRaw(gateway);
  await unaware.load(sessionId);
  expect(JSON.stringify(unaware.messages)).not.toContain(child);
  expect(JSON.stringify(unaware.messages)).toContain("Delegate");
});

test("a child's permission request outlives its parent's turn, and ends with the child's cancel", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway, { hello });
  const sessionId = await client.newSession();
  const release = join(gateway.folder, "release");
  const turn = client.run(
    sessionId,
    announce("running"),
    ["later", childAsks, childAsks],
    ["waitForFile", release],
  );
  const first = await client.received("session/request_permission");
  writeFileSync(release, "");
  await turn;
  await client.post({ id: first.id, result: choose("allow_once")(first.params) });
  await until(() => expect(client.all("session/request_permission")).toHaveLength(2));
  await client.cancel(first.params.sessionId);
  await until(() => expect(client.text(sessionId)).toMatch(/"optionId":"yes".*"outcome":"cancelled"/));
});

test.each(["it is done", "its worker dies"])("an approval lasts for a child until %s", async (end) => {
  const gateway = await sharedGateway(restoring);
  const client = await connectRaw(gateway, {
    hello: { clientCapabilities: { subagents: {}, terminal: true } },
  });
  const sessionId = await client.newSession();
  const runsMake = ["request", "terminal/create", { command: "make" }];
  /** Agrees to each request of a turn, and gives their methods. */
  const requestsOf = async (...steps) => {
    const seen = new Set(client.messages);
    const turn = client.run(sessionId, ...steps);
    const methods = [];
    while (methods.at(-1) !== "terminal/create") {
      const request = await client.heard((each) => each.method && "id" in each && !seen.has(each));
      seen.add(request);
      methods.push(request.method);
      const result = request.params.options ? choose("allow_once")(request.params) : { terminalId: "t" };
      await client.post({ id: request.id, result });
    }
    await turn;
    return methods;
  };
  const asked = ["session/request_permission", "terminal/create"];
  expect(await requestsOf(announce("running"), runsMake)).toEqual(asked);
  expect(await requestsOf(runsMake)).toEqual(["terminal/create"]);

  const release = join(gateway.folder, "release");
  const { text } = await client.run(
    sessionId,
    ["later", ["waitForFile", release], announce("idle")],
    ["report"],
  );
  if (end === "it is done") writeFileSync(release, "");
  else process.kill(JSON.parse(text).pid, "SIGKILL");
  await until(() => expect(statesOf(client)).toEqual(["running", "idle"]));
  expect(await requestsOf(runsMake)).toEqual(asked);
});

test("a quiet child keeps the worker, and is reported idle when the worker goes", async () => {
  const gateway = await sharedGateway({ ...restoring, timeouts: { idle: "100ms" } });
  const client = await connectRaw(gateway, { hello });
  const [parent, childless] = [await client.newSession(), await client.newSession()];
  const { pid } = JSON.parse((await client.run(parent, announce("running"), ["report"])).text);
  await exitOf((await client.report(childless)).pid);
  expect(isRunning(pid)).toBe(true);
  await gateway.reload({ ...restoring, timeouts: { idle: "100ms", stale: "200ms" } });
  await exitOf(pid);
  await until(() => expect(statesOf(client)).toEqual(["running", "idle"]));
});

test("a child does not stay running in the log of a gateway that was killed", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway, { hello });
  const sessionId = await client.newSession();
  await client.run(sessionId, announce("running"));
  await gateway.restart("SIGKILL");
  const reader = await connectRaw(gateway, { hello });
  await reader.load(sessionId);
  expect(statesOf(reader)).toEqual(["running", "idle"]);
});

test("/acp over HTTP offers no subagents, and a child's request comes from its parent", async () => {
  const asked = [];
  const onPermission = (request) => asked.push(request.sessionId) && choose("allow_once")(request);
  const client = await TRANSPORTS["/acp over HTTP"](await sharedGateway(), { ...hello, onPermission });
  const sessionId = await client.open();
  await client.prompt(sessionId, script(announce("running"), childSays("unheard"), childAsks, ["report"]));
  expect(asked).toEqual([sessionId]);
  const { received } = JSON.parse(client.of("agent_message_chunk").at(-1).content.text);
  expect(received[0].params.clientCapabilities).not.toHaveProperty("subagents");
});
