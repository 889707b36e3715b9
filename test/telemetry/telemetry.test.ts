import { expect, test } from "vitest";
import { choose, connect, report, script } from "../support/clients/client.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { startModel } from "../support/servers/model.ts";
import { otlpReceiver } from "../support/servers/otlp.ts";

const ERROR = 2;
const caller = (digit) => {
  const [traceId, spanId] = [digit.repeat(32), digit.repeat(16)];
  return { traceId, spanId, traceparent: `00-${traceId}-${spanId}-01` };
};
const tool = (toolCallId, fields) => [
  "update",
  { sessionUpdate: "tool_call", toolCallId, title: "PRIVATE", ...fields },
];
const toolEnd = (toolCallId, status) => ["update", { sessionUpdate: "tool_call_update", toolCallId, status }];

/** The span of the turn in this trace, with its children by name. */
function turnIn({ spans }, traceId) {
  return until(() => {
    const turn = spans.find((span) => span.traceId === traceId && span.name.startsWith("invoke_agent"));
    expect(turn).toBeDefined();
    const children = spans.filter((span) => span.parentSpanId === turn.spanId);
    return { ...turn, children, child: Object.fromEntries(children.map((span) => [span.name, span])) };
  });
}

test("a turn is a span in its caller's trace, and no content or secret leaves with it", async () => {
  const receiver = await otlpReceiver();
  const gateway = await serve(
    {
      auth: { tokens: [{ name: "ada", token: "PRIVATE-token-of-ada" }] },
      agents: { scripted: scripted({ env: { API_KEY: "PRIVATE-key" } }) },
    },
    { env: { ...receiver.env, OTEL_EXPORTER_OTLP_HEADERS: "x-team=PRIVATE-header" } },
  );
  gateway.token = "PRIVATE-token-of-ada";
  const [inHeader, inMeta, failing, flooding] = ["1", "2", "3", "4"].map(caller);
  const client = await connect(gateway, {
    headers: { "x-acp-connection-id": "traced", traceparent: inHeader.traceparent },
    handlers: { requestPermission: choose("allow_once") },
  });
  const sessionId = await client.newSession();
  const prompt = (trace, ...steps) =>
    client.prompt(sessionId, script(...steps), { _meta: { traceparent: trace.traceparent } });

  await prompt(
    inMeta,
    ["say", "PRIVATE reply"],
    tool("call-1", { kind: "execute", rawInput: { command: "PRIVATE" } }),
    ["permission", { toolCallId: "call-1", title: "PRIVATE" }],
    toolEnd("call-1", "completed"),
    toolEnd("call-1", "completed"),
    tool("PRIVATE text", { name: "PRIVATE text", kind: "read", locations: [{ path: "/PRIVATE" }] }),
    toolEnd("PRIVATE text", "failed"),
    tool("call-3", { name: "Grep", kind: "search" }),
  );
  const turn = await turnIn(receiver, inMeta.traceId);
  expect(turn).toMatchObject({
    name: "invoke_agent scripted",
    parentSpanId: inMeta.spanId,
    resource: { "service.name": "acp-gateway" },
    attributes: {
      "gen_ai.operation.name": "invoke_agent",
      "gen_ai.agent.name": "scripted",
      "gen_ai.conversation.id": sessionId,
      "gen_ai.response.finish_reasons": ["end_turn"],
      "user.id": "ada",
    },
  });
  expect(turn.children.map(({ name }) => name)).toEqual([
    "wait_for_worker",
    "wait_for_person",
    "execute_tool execute",
    "execute_tool read",
    "execute_tool Grep",
  ]);
  expect(turn.child.wait_for_person.attributes["gen_ai.tool.call.id"]).toBe("call-1");
  expect(turn.child["execute_tool execute"].status.code).not.toBe(ERROR);
  expect(turn.child["execute_tool read"].status.code).toBe(ERROR);

  const { _meta } = JSON.parse((await client.prompt(sessionId, script(["params"]))).text);
  const second = await turnIn(receiver, inHeader.traceId);
  expect(second.parentSpanId).toBe(inHeader.spanId);
  expect(_meta).toEqual({ traceparent: `00-${inHeader.traceId}-${second.spanId}-01` });
  const { env } = await report(client, sessionId);
  expect(Object.keys(env).filter((name) => name.startsWith("OTEL_"))).toEqual([]);

  const many = Array.from({ length: 1100 }, (_, index) => tool(`call-${index}`));
  await prompt(flooding, ...many);
  expect((await turnIn(receiver, flooding.traceId)).children).toHaveLength(1000);

  await expect(prompt(failing, ["exit", 1, "PRIVATE stderr"])).rejects.toThrow();
  expect(await turnIn(receiver, failing.traceId)).toMatchObject({
    status: { code: ERROR },
    attributes: { "error.type": "agent_exited" },
  });

  for (const { path, headers, body } of receiver.requests) {
    expect([path, headers["content-type"]]).toEqual(["/v1/traces", "application/x-protobuf"]);
    expect(headers["x-team"]).toBe("PRIVATE-header");
    expect(body.includes("PRIVATE")).toBe(false);
  }
});

test("model calls are children of their turn, and every route joins its caller's trace", async () => {
  const [receiver, model] = await Promise.all([otlpReceiver(), startModel()]);
  const agent = scripted({
    modelApi: { format: "anthropic", url: model.url, key: "PRIVATE-key" },
    env: { URL: "{modelUrl}", KEY: "{modelKey}" },
  });
  const gateway = await serve({ agents: { scripted: agent } }, { env: receiver.env });
  const client = await connect(gateway);
  const sessionId = await client.newSession();
  const { env } = await report(client, sessionId);
  const callModel = async () => {
    const body = JSON.stringify({ model: "stub-1", stream: true, tools: [{}], messages: ["PRIVATE"] });
    const headers = { "x-api-key": env.KEY };
    await (await fetch(`${env.URL}/v1/messages`, { method: "POST", headers, body })).text();
  };
  await callModel();

  const [prompting, running, delegating] = ["1", "2", "3"].map(caller);
  const steps = script(["say", "started"], ["waitForCancel"]);
  const prompted = client.prompt(sessionId, steps, { _meta: { traceparent: prompting.traceparent } });
  await until(() => expect(client.text(sessionId)).toMatch(/started$/));
  model.answer(
    { text: ["PRIVATE"], tokens: { input: 100, cached: 60, cacheWrite: 30, output: 7, reasoning: 4 } },
    { error: { status: 429, message: "PRIVATE" } },
  );
  await callModel();
  await callModel();
  await client.acp.cancel({ sessionId });
  await prompted;
  const turn = await turnIn(receiver, prompting.traceId);
  const spent = {
    "gen_ai.provider.name": "anthropic",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.cache_read.input_tokens": 60,
    "gen_ai.usage.cache_write.input_tokens": 30,
    "gen_ai.usage.output_tokens": 7,
    "gen_ai.usage.reasoning.output_tokens": 4,
  };
  expect(turn.attributes).toMatchObject({ ...spent, "gen_ai.response.finish_reasons": ["cancelled"] });
  const calls = receiver.spans.filter(({ name }) => name === "chat stub-1");
  expect(calls.sort((a, b) => a.status.code - b.status.code)).toMatchObject([
    { parentSpanId: turn.spanId, attributes: { ...spent, "gen_ai.request.model": "stub-1" } },
    { parentSpanId: turn.spanId, status: { code: ERROR }, attributes: { "error.type": "429" } },
  ]);

  const run = ({ traceparent }) =>
    gateway.fetch("/v2/runs", { json: { prompt: "hi" }, headers: { traceparent, "idempotency-key": "one" } });
  await run(running);
  // A retry has a span of its own, and is still the same request.
  expect((await run(caller("9"))).status).toBe(200);
  const params = { name: "acp_delegate", arguments: { prompt: "hi" } };
  const delegated = await gateway.fetch("/mcp", {
    json: { jsonrpc: "2.0", id: 1, method: "tools/call", params },
    headers: { traceparent: delegating.traceparent, accept: "application/json, text/event-stream" },
  });
  await delegated.text();
  for (const { traceId, spanId } of [running, delegating])
    expect((await turnIn(receiver, traceId)).parentSpanId).toBe(spanId);
  expect(receiver.requests.some(({ body }) => body.includes("PRIVATE"))).toBe(false);
});
