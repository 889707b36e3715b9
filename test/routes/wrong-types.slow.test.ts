import { once } from "node:events";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import WebSocket from "ws";
import { connectRaw, EXTENSIONS, promptOf, RawClient } from "../support/clients/raw-client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

/*
 * Well-formed messages with one part replaced by a value of another type. Each must be answered, and none may
 * cause an internal fault, which is looked for in the gateway's log when the test ends.
 */

const SEED = Number(process.env.FAULT_SEED ?? 20_261_226);
const WRONG = [
  null,
  true,
  -1,
  1e99,
  "",
  "\0\ud800",
  [],
  [null],
  [{ toString: 1 }],
  {},
  { toString: 1, valueOf: 1 },
];
const text = { type: "text", text: "hello" };
const _meta = {
  "acp-gateway": { hidden: "user", after: 0, turns: 1 },
  "sandboxagent.dev": { agent: "scripted" },
};
const setup = {
  cwd: "/",
  additionalDirectories: ["."],
  mcpServers: [{ type: "acp", name: "a", env: [{ name: "A", value: "b" }], headers: [] }],
  configOptions: [{ configId: "effort", value: "high" }],
  systemPrompt: { text: "x" },
  _meta,
};
const toolCall = {
  toolCallId: "t",
  title: "make",
  kind: "execute",
  status: "pending",
  rawInput: { command: ["sh", "-c", "make"], cwd: "." },
  locations: [{ path: "a" }],
  content: [
    { type: "diff", path: "a", newText: "b" },
    { type: "session", sessionId: "kid" },
  ],
};
const option = { id: "mode", category: "mode", currentValue: "ask", options: [{ value: "ask" }] };

const clientCalls = (sessionId) => ({
  authenticate: { methodId: "key", _meta },
  logout: { _meta },
  "session/new": setup,
  "session/fork": { sessionId, cursorId: "c", ...setup },
  "session/load": { sessionId, ...setup },
  "session/resume": { sessionId, ...setup },
  "session/list": { cwd: "/", cursor: "1.1" },
  "session/prompt": {
    sessionId,
    prompt: [text, { type: "resource_link", uri: "a" }, { type: "resource", resource: { uri: "a" } }, text],
    _meta,
  },
  "session/cancel": { sessionId },
  "session/set_mode": { sessionId, modeId: "plan" },
  "session/set_model": { sessionId, modelId: "large" },
  "session/set_config_option": { sessionId, configId: "effort", value: "high" },
  "_scripted/echo": { sessionId, prompt: [text] },
  "$/cancel_request": { requestId: 1 },
  "session/close": { sessionId: "none" },
  "session/delete": { sessionId: "none" },
});

const UPDATES = [
  ...["agent_message_chunk", "user_message_chunk"].map((sessionUpdate) => ({ sessionUpdate, content: text })),
  { sessionUpdate: "tool_call", ...toolCall },
  { sessionUpdate: "config_option_update", configOptions: [option] },
  { sessionUpdate: "current_mode_update", currentModeId: "plan" },
  { sessionUpdate: "session_info_update", title: "Title" },
  { sessionUpdate: "subagent_update", sessionId: "kid", state: { state: "running" } },
  { sessionUpdate: "session_message", senderSessionId: "kid", content: [text] },
];
const AGENT_REQUESTS = {
  "session/request_permission": { toolCall, options: [{ optionId: "yes", name: "Yes", kind: "allow_once" }] },
  "fs/read_text_file": { path: "a" },
  "fs/write_text_file": { path: "a", content: "b" },
  "terminal/create": { command: "make", args: ["a"], cwd: ".", env: [{ name: "A", value: "b" }] },
  "elicitation/create": { sessionId: "kid", requestId: 1, message: "?" },
};
const PERMITTED = { outcome: { outcome: "selected", optionId: "yes" } };

/** Copies of the value: for each of its parts, `each` in which that part is wrong. */
function spoiled(value, each = 1) {
  const picks = fc.sample(fc.shuffledSubarray(WRONG, { minLength: each, maxLength: each }), {
    seed: SEED,
    numRuns: 500,
  });
  const variants = (part) => [
    // The value that String() throws on is always among them.
    ...new Set([WRONG.at(-1), ...picks.pop()]),
    ...Object.entries(typeof part === "object" ? part : {}).flatMap(([key, inner]) =>
      variants(inner).map((wrong) => Object.assign(structuredClone(part), { [key]: wrong })),
    ),
  ];
  return variants(value);
}

function expectAnswered(answer, sent) {
  const about = `${JSON.stringify(sent)} gave ${JSON.stringify(answer)?.slice(0, 300)}`;
  expect(answer, about).toBeDefined();
  expect(JSON.stringify(answer), about).not.toContain("internal_error");
}

function startGateway() {
  const agent = scripted({
    env: { RESTORE: "resume" },
    pool: { sessionsPerProcess: 500 },
    trace: true,
    structuredTags: "both",
  });
  const rules = [{ command: "rm *", action: "deny" }];
  return sharedGateway({
    agents: { scripted: agent },
    policy: { default: "ask", rules },
    breaker: { failures: 1000 },
  });
}

/** A WebSocket on /acp that sends anything. It gives the agent's requests these answers in turn. */
async function openSocket(gateway, answers = [PERMITTED]) {
  const socket = new WebSocket(`${gateway.url.replace("http", "ws")}/acp`, {
    headers: { authorization: `Bearer ${gateway.token}` },
  });
  onTestFinished(() => socket.terminate());
  const waiting = new Map();
  let count = 0;
  const send = (message) => socket.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  socket.on("message", (data) => {
    const message = JSON.parse(data);
    if (message.method === undefined) waiting.get(message.id)?.(message);
    else if (message.id !== undefined) send({ id: message.id, result: answers[count++ % answers.length] });
  });
  socket.on("close", () => waiting.forEach((resolve) => void resolve()));
  await once(socket, "open");
  const call = (method, params) =>
    new Promise((resolve) => {
      waiting.set(waiting.size, resolve);
      send({ id: waiting.size - 1, method, params });
    });
  const clientCapabilities = { fs: { readTextFile: true, writeTextFile: true }, terminal: true };
  await call("initialize", { protocolVersion: 1, clientCapabilities, ...EXTENSIONS });
  return { call, send };
}

async function callTool(gateway, name, args) {
  const json = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } };
  const response = await gateway.fetch("/mcp", {
    json,
    headers: { accept: "application/json, text/event-stream" },
  });
  expect(response.status).toBeLessThan(500);
  return response.text();
}

async function overAcpHttp(gateway) {
  const post = (message, headers) => gateway.fetch("/acp", { json: { jsonrpc: "2.0", ...message }, headers });
  const opened = await post({ id: 0, method: "initialize", params: { protocolVersion: 1 } });
  const named = { "acp-connection-id": opened.headers.get("acp-connection-id") };
  const heard = [];
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const listen = async (headers) => {
    const { body } = await gateway.fetch("/acp", {
      headers: { ...named, ...headers, accept: "text/event-stream" },
      signal: stop.signal,
    });
    const collect = new WritableStream({ write: (part) => void heard.push(part) });
    body
      .pipeThrough(new TextDecoderStream())
      .pipeTo(collect)
      .catch(() => {});
  };
  await listen();
  return { heard, listen, post: (message, headers) => post(message, { ...named, ...headers }) };
}

async function replayEverywhere(gateway, sessionId) {
  const load = { sessionId, cwd: "/", mcpServers: [] };
  for (const hello of [{}, EXTENSIONS]) await (await connectRaw(gateway, { hello })).load(sessionId);
  expect(await (await openSocket(gateway)).call("session/load", load)).toHaveProperty("result");
  const http = await overAcpHttp(gateway);
  await http.listen({ "acp-session-id": sessionId });
  await http.post({ id: "load", method: "session/load", params: load }, { "acp-session-id": sessionId });
  await until(() => expect(http.heard.join("")).toContain('"id":"load","result"'));
  expect(await callTool(gateway, "acp_session_load", { sessionId, turns: 100 })).toContain('"history"');
  for (const route of ["", "/turns?limit=1000", "/trace"]) {
    const response = await gateway.fetch(`/v2/sessions/${sessionId}${route}`);
    expect(response.status).toBe(200);
    await response.text();
  }
  for (const route of ["/v2/sessions", "/v2/audit?limit=1000", "/v2/approvals", "/v2/agents", "/metrics"]) {
    expect((await gateway.fetch(route)).status, route).toBe(200);
  }
}

test("wrongly typed fields from clients are answered on every ACP route, and the log replays everywhere", async () => {
  const gateway = await startGateway();
  const [rpc, socket, http] = [
    await connectRaw(gateway),
    await openSocket(gateway),
    await overAcpHttp(gateway),
  ];
  const sessionId = await rpc.newSession();
  await http.listen({ "acp-session-id": sessionId });
  const routes = [
    (method, params) => rpc.call(method, params).catch((error) => ({ ...error })),
    (method, params) => socket.call(method, params),
    async (method, params) => {
      const id = crypto.randomUUID();
      const response = await http.post({ id, method, params }, { "acp-session-id": sessionId });
      if (response.status !== 202) return response.json();
      await vi.waitUntil(() => http.heard.some((part) => part.includes(id)), {
        timeout: 20_000,
        interval: 2,
      });
      return http.heard.splice(0).join("");
    },
  ];
  let count = SEED;
  for (const [method, wellFormed] of Object.entries(clientCalls(sessionId))) {
    for (const params of spoiled(wellFormed)) {
      const route = count++ % routes.length;
      expectAnswered(await routes[route](method, params), { route, method, params });
      if (route === 1) socket.send({ method, params });
    }
  }
  const clientCapabilities = { fs: { readTextFile: true }, session: { notices: {} } };
  for (const params of spoiled({ protocolVersion: 1, clientCapabilities, _meta })) {
    expectAnswered(
      await new RawClient(gateway).call("initialize", params).catch((error) => ({ ...error })),
      params,
    );
  }
  for (const message of spoiled({ id: 1, method: "session/list", error: { code: 1, message: "x" } })) {
    for (const route of [rpc, http]) expect((await route.post(message)).status).toBeLessThan(500);
  }
  await replayEverywhere(gateway, sessionId);
}, 180_000);

test("wrongly typed fields are refused or served on the REST routes and by the MCP tools", async () => {
  const gateway = await startGateway();
  const sessionId = await (await connectRaw(gateway)).newSession();
  const task = { prompt: "hello", cwd: "/", timeoutMs: 5000 };
  const bodies = {
    "/v2/runs": { ...task, agents: ["scripted"], prompt: [text] },
    "/v2/approvals/none": { optionId: "yes" },
    "/mcp": { jsonrpc: "2.0", id: 1, method: "notifications/cancelled", params: { requestId: 1 } },
  };
  for (const [route, body] of Object.entries(bodies)) {
    for (const json of spoiled(body, 3))
      expectAnswered(await (await gateway.fetch(route, { json })).text(), json);
  }
  const tools = {
    acp_prompt: { ...task, sessionId },
    acp_delegate: { ...task, agent: "scripted" },
    acp_broadcast: { ...task, agents: ["scripted"] },
    acp_compare: { ...task, agents: ["scripted", "none"] },
    acp_session_new: { agent: "scripted", cwd: "/" },
    acp_session_load: { sessionId, turns: 1 },
    acp_session_set_mode: { sessionId, modeId: "plan" },
    acp_session_set_model: { sessionId, modelId: "large" },
    acp_cancel: { sessionId },
    acp_status: {},
  };
  for (const [name, wellFormed] of Object.entries(tools)) {
    for (const args of spoiled(wellFormed))
      expectAnswered(await callTool(gateway, name, args), { name, args });
  }
  await replayEverywhere(gateway, sessionId);
});

test("wrongly typed fields from an agent end no turn in a fault, and the log replays everywhere", async () => {
  const gateway = await startGateway();
  const socket = await openSocket(gateway, spoiled(PERMITTED));
  const { sessionId } = (await socket.call("session/new", { cwd: "/", mcpServers: [] })).result;
  const endings = [
    ...spoiled({ stopReason: "end_turn", usage: { inputTokens: 1 }, _meta }).map((result) => [
      "result",
      result,
    ]),
    ...spoiled({ code: 1, message: "No", data: { code: "x" } })
      .filter(Boolean)
      .map((error) => ["fail", error]),
  ];
  const scripts = [
    ...UPDATES.map((update) =>
      spoiled({ update, _meta }, 3).map((params) => ["notify", "session/update", params]),
    ),
    ...Object.entries(AGENT_REQUESTS).map(([method, wellFormed]) =>
      spoiled(wellFormed, 2).map((params) => ["request", method, params]),
    ),
    ...endings.map((step) => [step]),
  ];
  for (const steps of scripts) {
    expectAnswered(await socket.call("session/prompt", promptOf(sessionId, ...steps)), steps[0]);
    const { prompt } = promptOf(sessionId, ...steps);
    expectAnswered(await (await gateway.fetch("/v2/runs", { json: { prompt } })).json(), steps[0]);
    const answer = await callTool(gateway, "acp_prompt", { prompt: prompt[0].text });
    expectAnswered(answer, steps[0]);
    // Left open, it would keep the subagent "kid", and a later question from that one would wait for a person.
    await socket.call("session/close", { sessionId: /"sessionId":"([^"]+)"/.exec(answer)[1] });
    // The next turn restores the session from what the agent has left in its details.
    await socket.call("session/close", { sessionId });
  }
  await replayEverywhere(gateway, sessionId);
}, 180_000);
