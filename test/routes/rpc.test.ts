import { expect, test } from "vitest";
import { choose, connect, counted, refusal, script } from "../support/clients/client.ts";
import { connectRaw, promptOf, RawClient } from "../support/clients/raw-client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const HELLO = { id: 1, method: "initialize", params: { protocolVersion: 1 } };
const naming = (agent) => ({ _meta: { "sandboxagent.dev": { agent } } });

test("a fault of the transport is a problem document with its own status", async () => {
  const gateway = await sharedGateway({ auth: { tokens: [{ name: "ops", token: "right" }] } });
  const client = await connectRaw(gateway, { token: "right" });
  const send = (body, type = "application/json") =>
    client.http({ method: "POST", body, headers: { "content-type": type } });
  const cases = [
    [400, /not JSON/, send("{")],
    [400, /not JSON/, send("")],
    [400, /Batches/, send(JSON.stringify([{ jsonrpc: "2.0", ...HELLO }]))],
    [400, /not a JSON-RPC message/, send(JSON.stringify(HELLO))],
    [400, /not a JSON-RPC message/, client.post({ id: 1 })],
    [400, /sandboxagent\.dev/, client.post(HELLO, { "x-acp-agent": "mock" })],
    [400, /visible ASCII/, client.post(HELLO, { "x-acp-connection-id": "two words" })],
    [401, /token/, new RawClient(gateway, { token: "wrong" }).post(HELLO)],
    [404, /initialize/, new RawClient(gateway, { token: "right" }).listen()],
    [406, /text\/event-stream/, client.http({ headers: { accept: "application/json" } })],
    [409, /Last-Event-ID/, client.listen()],
    [415, /application\/json/, send("{}", "text/plain")],
  ];
  for (const [status, detail, request] of cases) {
    const response = await request;
    expect(response.headers.get("content-type")).toMatch("application/problem+json");
    expect([response.status, await response.json()]).toMatchObject([
      status,
      { status, detail: expect.stringMatching(detail) },
    ]);
  }
  expect((await client.run(await client.newSession(), ["say", "unharmed"])).text).toBe("unharmed");
});

test("a request whose id can be read is refused with 200 and a stable code", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const cases = [
    ["connection_not_found", new RawClient(gateway), "session/list", {}],
    ["connection_not_found", new RawClient(gateway, { id: null }), "session/list", {}],
    ["unknown_agent", new RawClient(gateway), "initialize", naming("nobody")],
    ["unknown_agent", client, "session/new", { cwd: "/", ...naming("nobody") }],
    ["unknown_agent", client, "session/new", { cwd: "/", ...naming({ toString: 1 }) }],
    ["invalid_params", client, "session/new", { cwd: 7 }],
    ["invalid_params", client, "session/list", { cursor: "made up" }],
    ["path_denied", client, "session/new", { cwd: gateway.dataDir }],
    ["session_not_found", client, "session/set_mode", { sessionId: "s1", modeId: "plan" }],
    ["method_not_found", client, "providers/list", {}],
    ["method_not_found", client, "_gateway/nothing", {}],
  ];
  for (const [code, sender, method, params] of cases) {
    const response = await sender.post({ id: "mine", method, params });
    expect([response.status, await response.json()]).toMatchObject([
      200,
      { id: "mine", error: refusal(code) },
    ]);
  }
  await expect(client.call("session/prompt", { sessionId: { toString: 1 } })).rejects.toMatchObject(
    refusal("invalid_params"),
  );
});

test("notifications and replies get 202, even when nothing waits for them", async () => {
  const client = await connectRaw(await sharedGateway());
  const messages = [
    { method: "session/cancel", params: { sessionId: "none" } },
    { method: "$/cancel_request", params: null },
    { id: "settled", result: {} },
    { id: null, error: { code: -32700, message: "Parse error" } },
  ];
  for (const message of messages) expect((await client.post(message)).status).toBe(202);
});

test.each([
  ["/v2/rpc", "chosen"],
  ["/v1/rpc", "chosen"],
  ["/v1/acp/chosen", null],
])("%s is the same endpoint", async (path, id) => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway, { path, id });
  const sessionId = await new RawClient(gateway, { id: "chosen" }).newSession();
  expect(await client.run(sessionId, ["say", "hello"])).toEqual({ stopReason: "end_turn", text: "hello" });
});

test("with an issued id and no stream, a prompt is answered in the body and its updates wait", async () => {
  const client = new RawClient(await sharedGateway(), { id: null });
  client.id = (await client.post(HELLO)).headers.get("x-acp-connection-id");
  const sessionId = await client.newSession();
  const response = await client.post({
    id: "turn",
    method: "session/prompt",
    params: promptOf(sessionId, ["say", "kept"]),
  });
  expect([response.status, await response.json()]).toMatchObject([
    200,
    { result: { stopReason: "end_turn" } },
  ]);
  const { headers } = await client.listen();
  expect(Object.fromEntries(headers)).toMatchObject({
    "content-type": "text/event-stream",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
  });
  await client.said("kept");
});

test("a held prompt gets 202 when a stream opens, and its answer follows its updates", async () => {
  const gateway = await sharedGateway();
  const client = new RawClient(gateway);
  await client.post(HELLO);
  const sessionId = await client.newSession();
  const params = promptOf(sessionId, ["say", "begun"], ["waitForCancel"], ["say", "last"]);
  const held = client.post({ id: "turn", method: "session/prompt", params });
  const watcher = await connectRaw(gateway);
  await watcher.load(sessionId);
  await watcher.said("begun");
  await client.listen();
  expect((await held).status).toBe(202);
  await client.cancel(sessionId);
  await client.answerTo("turn");
  expect(client.messages.map(({ params, result }) => result ?? params.update.content.text)).toEqual([
    "begun",
    "last",
    { stopReason: "cancelled" },
  ]);
});

test("with Prefer: respond-async, a prompt gets 202 though there is no stream yet", async () => {
  const client = new RawClient(await sharedGateway());
  await client.post(HELLO);
  const sessionId = await client.newSession();
  const prompt = { id: "turn", method: "session/prompt", params: promptOf(sessionId, ["say", "kept"]) };
  expect((await client.post(prompt, { prefer: "respond-async" })).status).toBe(202);
  await client.listen();
  await client.answerTo("turn");
  expect(client.text(sessionId)).toBe("kept");
});

test("a quiet stream carries a comment when it opens, and another to keep it alive", async () => {
  const client = new RawClient(await sharedGateway());
  await client.post(HELLO);
  let text = "";
  for await (const part of (await client.http()).body.pipeThrough(new TextDecoderStream())) {
    text += part;
    if (text.length > 3) break;
  }
  expect(text).toBe(":\n\n:\n\n");
});

test("the stream of a chosen id may come before its initialize", async () => {
  const client = new RawClient(await sharedGateway());
  const opening = client.listen();
  await client.gateway.fetch("/v2/health");
  await client.call("initialize");
  expect((await opening).status).toBe(200);
  expect((await client.run(await client.newSession(), ["say", "hello"])).text).toBe("hello");
});

test("the agent is named by session/new, else initialize, else the query, else the config", async () => {
  const agents = Object.fromEntries(["a", "b", "c", "d"].map((name) => [name, scripted({ env: { name } })]));
  const gateway = await sharedGateway({ agents, defaultAgent: "d" });
  const agentOf = async (client, params) => (await client.report(await client.newSession(params))).env.name;
  const path = "/v2/rpc?agent=c";
  const both = await connectRaw(gateway, { path, hello: naming("b") });
  expect(await agentOf(both, naming("a"))).toBe("a");
  expect(await agentOf(both)).toBe("b");
  expect(await agentOf(await connectRaw(gateway, { path }))).toBe("c");
  expect(await agentOf(await connectRaw(gateway))).toBe("d");
});

test("a client that asks for protocol 2 is answered 1, with the gateway's session abilities", async () => {
  const greeting = await new RawClient(await sharedGateway()).call("initialize", { protocolVersion: 2 });
  expect(greeting).toMatchObject({
    protocolVersion: 1,
    agentInfo: { name: "scripted" },
    agentCapabilities: {
      loadSession: true,
      sessionCapabilities: { fork: {}, list: {}, resume: {}, close: {}, delete: {} },
    },
  });
});

test("Last-Event-ID replaces a live stream, and goes on from that event", async () => {
  const gateway = await sharedGateway();
  const first = await connectRaw(gateway);
  await first.run(await first.newSession(), ["burst", 10]);
  const second = new RawClient(gateway, { id: first.id });
  for (const lastEventId of [first.eventIds.at(-1) + 1, "soon", 2.5, -1]) {
    expect((await second.listen({ lastEventId })).status).toBe(409);
  }
  await second.listen({ lastEventId: first.eventIds[3] });
  expect(await first.ended).toBe("cleanly");
  await second.answerTo(first.lastRequestId);
  expect(second.messages).toEqual(first.messages.slice(4));
  expect(second.eventIds).toEqual(first.eventIds.slice(4));
});

test("a client that starts again under its id takes over, and the old one cannot take it back", async () => {
  const gateway = await sharedGateway();
  const old = await connectRaw(gateway);
  const sessionId = await old.newSession();
  await old.run(sessionId, ["say", "old"]);
  const fresh = await connectRaw(gateway, { id: old.id });
  expect(await old.ended).toBe("cleanly");
  expect((await old.listen()).status).toBe(409);
  await fresh.run(sessionId, ["say", "new"]);
  expect(fresh.text(sessionId)).toBe("new");
});

test.each([1_000_000, "soon", 2.5])(
  "the position %s opens a stream that fails the pending prompt with stream_gap",
  async (lastEventId) => {
    const client = await connectRaw(await sharedGateway());
    const sessionId = await client.newSession();
    const turn = await client.start(sessionId, ["burst", 5], ["waitForCancel"]);
    await client.said("4,");
    client.drop();
    await until(async () => expect((await client.listen({ lastEventId })).status).toBe(200));
    expect(await client.answerTo(turn)).toMatchObject({ error: refusal("stream_gap") });
    const from = client.messages.length;
    expect((await client.load(sessionId))._meta["acp-gateway"].state).toBe("running");
    expect(client.text(sessionId, from)).toBe(counted(5));
  },
);

test("a position that has been forgotten gives stream_gap, and never a silent gap", async () => {
  const client = await connectRaw(await sharedGateway());
  const turn = await client.start(await client.newSession(), ["burst", 2], ["bigRequest", 17 * 2 ** 20]);
  await client.received("_scripted/big");
  await client.listen({ lastEventId: client.eventIds[0] });
  expect(await client.answerTo(turn)).toMatchObject({ error: refusal("stream_gap") });
});

test("a connection that leaves too much unread is closed, and its session stays", async () => {
  const gateway = await sharedGateway();
  const client = new RawClient(gateway);
  await client.call("initialize");
  const sessionId = await client.newSession();
  // With no session, these are not in any log.
  await client.run(sessionId, ["raw", '{"jsonrpc":"2.0","method":"_vendor/news"}\n'.repeat(33_000)]);
  await expect(client.call("session/list")).rejects.toMatchObject(refusal("connection_not_found"));
  expect((await (await connectRaw(gateway)).run(sessionId, ["say", "here"])).text).toBe("here");
});

test("a gap that failed no request is told to the next prompt, which is not run", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  await client.run(sessionId, ["say", "one"]);
  client.drop();
  await until(async () => expect((await client.listen({ lastEventId: 999 })).status).toBe(200));
  await expect(client.run(sessionId, ["say", "two"])).rejects.toMatchObject(refusal("stream_gap"));
  expect((await client.report(sessionId)).prompts).toHaveLength(2);
});

test("DELETE ends the stream and the pending requests, can be repeated, and leaves the turn running", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const turn = await client.start(sessionId, ["say", "begun"], ["waitForCancel"]);
  await client.said("begun");
  for (let time = 0; time < 2; time++) expect((await client.http({ method: "DELETE" })).status).toBe(204);
  expect(await client.ended).toBe("cleanly");
  expect(await client.answerTo(turn)).toMatchObject({ error: refusal("connection_closed") });
  await expect(client.call("session/list")).rejects.toMatchObject(refusal("connection_not_found"));
  const { sessions } = await (await connectRaw(gateway)).call("session/list");
  expect(sessions).toMatchObject([{ sessionId, _meta: { "acp-gateway": { state: "running" } } }]);
});

test("an abandoned connection expires, and one with a stream does not", async () => {
  const gateway = await sharedGateway();
  const listening = await connectRaw(gateway);
  const abandoned = await connectRaw(gateway);
  abandoned.drop();
  await gateway.reload({ timeouts: { connection: "200ms" }, logLevel: "debug" });
  await until(() => expect(gateway.logs.filter(({ msg }) => msg === "connection expired")).toHaveLength(1));
  await expect(abandoned.call("session/list")).rejects.toMatchObject(refusal("connection_not_found"));
  expect(await listening.call("session/list")).toEqual({ sessions: [] });
});

test("a request under an id that is still open is refused, and the first one goes on", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const id = await client.start(sessionId, ["say", "begun"], ["waitForCancel"]);
  await client.said("begun");
  await expect(client.call("session/list", {}, { id })).rejects.toMatchObject(refusal("invalid_request"));
  await client.cancel(sessionId);
  expect(await client.answerTo(id)).toMatchObject({ result: { stopReason: "cancelled" } });
});

test("replies, cancels and streams pass when a user's requests are rate-limited", async () => {
  const gateway = await sharedGateway({
    auth: { tokens: [{ name: "ci", token: "ci", requestsPerMinute: 3 }] },
  });
  const client = await connectRaw(gateway, { token: "ci" });
  const sessionId = await client.newSession();
  const turn = await client.start(sessionId, ["permission"], ["waitForCancel"]);
  const { id, params } = await client.received("session/request_permission");
  await expect(client.call("session/list")).rejects.toMatchObject(refusal("rate_limited"));
  expect((await client.listen()).status).toBe(200);
  await client.post({ id, result: choose("allow_once")(params) });
  await client.said("allow_once");
  await client.cancel(sessionId);
  expect(await client.answerTo(turn)).toMatchObject({ result: { stopReason: "cancelled" } });
});

test("50 clients run at once with no cross-talk, though the agent's session ids collide", async () => {
  const gateway = await sharedGateway({
    agents: { scripted: scripted({ pool: { sessionsPerProcess: 5 } }) },
  });
  const run = async (_, index) => {
    const client = await connect(gateway);
    const sessionId = await client.newSession();
    const { text } = await client.prompt(sessionId, script(["say", `client ${index}:`], ["burst", 50, 0, 1]));
    expect(text).toBe(`client ${index}:${counted(50)}`);
    expect(new Set(client.inbound.flatMap(({ params }) => params?.sessionId ?? []))).toEqual(
      new Set([sessionId]),
    );
  };
  await Promise.all(Array.from({ length: 50 }, run));
});
