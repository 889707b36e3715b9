import { once } from "node:events";
import { request } from "node:http";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { periodOf } from "../../client/usage.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import { sql } from "../../src/store/sql.ts";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { storeOn } from "../../src/store/store.ts";
import { estimateCall } from "../../src/usage/estimate.ts";
import { Meter } from "../../src/usage/meter.ts";
import { refusal } from "../support/clients/client.ts";
import { scratch } from "../support/gateway.ts";
import { startModel } from "../support/servers/model.ts";
import { eventText } from "../support/servers/model-apis.ts";

const EVENTS = { "content-type": "text/event-stream" };
const JSON_BODY = { "content-type": "application/json" };
const REQUEST_BYTES = 4000;
const estimate = { ...estimateCall(Buffer.alloc(REQUEST_BYTES)), terms: {} };

function startMeter({ budget, prices = {}, upstream } = {}) {
  const store = storeOn(new SqliteDatabase(scratch()));
  onTestFinished(() => store.db.close());
  const meter = new Meter({ store, config: { prices }, users: { peek: () => ({ budget }) } });
  async function admit(model = "m", sessionIds = []) {
    const { signal } = new AbortController();
    const call = await meter.admit({
      user: "owner",
      agent: "agent",
      sessionIds,
      model,
      estimate,
      signal,
      upstream,
    });
    // An open call's timer would run on into other files, and onto their fake clocks.
    onTestFinished(async () => {
      call.end();
      await call.usage;
    });
    return call;
  }
  /** Gives the record of a call whose answer has these headers and chunks. */
  async function count(headers, chunks, model, sessionIds) {
    const call = await admit(model, sessionIds);
    call.begin(200, headers);
    for await (const chunk of chunks) call.write(Buffer.from(chunk));
    call.end();
    return call.usage;
  }
  const countMessage = (usage, model, sessionIds) =>
    count(JSON_BODY, [JSON.stringify({ type: "message", usage })], model, sessionIds);
  const startTurn = (sessionId, stop = () => {}, model = undefined) =>
    meter.startTurn({ user: "owner", agent: "agent", sessionId, stop, model });
  const countEvents = (events, model) => count(EVENTS, events.map(eventText), model);
  return { meter, store, admit, count, countMessage, countEvents, startTurn };
}

/** The stub's answer, as bytes that nothing has decoded. */
async function ask(path, body, answer) {
  const model = await startModel();
  model.answer(answer);
  const sent = request(model.url + path, { method: "POST" }).end(JSON.stringify({ tools: [{}], ...body }));
  const [response] = await once(sent, "response");
  const chunks = [];
  await new Promise((resolve) => response.on("data", (chunk) => chunks.push(chunk)).on("close", resolve));
  return [response.headers, chunks];
}

const STREAMS = {
  anthropic: ["/v1/messages", { stream: true }],
  gemini: ["/v1beta/models/m:streamGenerateContent?alt=sse", {}],
  responses: ["/v1/responses", { stream: true }],
  chat: ["/v1/chat/completions", { stream: true, stream_options: { include_usage: true } }],
};

describe.each(Object.entries(STREAMS))("an answer in the %s format", (format, [path, body]) => {
  const tokens = { input: 1000, cached: 600, output: 70, reasoning: 20 };
  const counted = { inputTokens: 1000, cachedTokens: 600, outputTokens: 70, reasoningTokens: 20 };
  const text = ["é".repeat(200), "x".repeat(200)];

  test("is counted as served: streamed or not, and wherever its chunks are split", async () => {
    const { count } = startMeter();
    for (const asked of [
      [path, body],
      [path.replace(":streamG", ":g"), {}],
    ]) {
      const [headers, chunks] = await ask(...asked, { text, tokens });
      const bytes = Buffer.concat(chunks);
      const splitAnywhere = fc.asyncProperty(fc.nat(bytes.length), async (at) => {
        expect(await count(headers, [bytes.subarray(0, at), bytes.subarray(at)])).toMatchObject(counted);
      });
      await fc.assert(splitAnywhere, { seed: 1, numRuns: 5 });
    }
  });

  test("that is cut counts what it had said, and an estimate of the rest", async () => {
    const { count } = startMeter();
    const tellsInputFirst = format === "anthropic" || format === "gemini";
    const answer = await ask(path, body, { text, tokens: { input: 700 }, cut: true });
    expect(await count(...answer)).toMatchObject({
      inputTokens: tellsInputFirst ? 700 : REQUEST_BYTES / 4,
      outputTokens: 100,
    });
  });
});

describe("reading an answer", () => {
  const start = { type: "message_start", message: { usage: { input_tokens: 30, output_tokens: 1 } } };
  const delta = (usage) => ({ type: "message_delta", usage });

  test("Anthropic's later counts replace earlier ones, nulls do not, and a compaction adds to them", async () => {
    const iterations = [
      { type: "compaction", input_tokens: 500, output_tokens: 40 },
      { type: "message", input_tokens: 35, output_tokens: 9 },
    ];
    const { count } = startMeter();
    const early = [start, delta({ output_tokens: 4 }), delta({ input_tokens: null, output_tokens: 9 })];
    expect(await count(EVENTS, early.map(eventText))).toMatchObject({ inputTokens: 30, outputTokens: 9 });
    const compacted = [start, delta({ input_tokens: 35, output_tokens: 9, iterations })];
    expect(await count(EVENTS, compacted.map(eventText))).toMatchObject({
      inputTokens: 535,
      outputTokens: 49,
    });
  });

  test("Google's stream is also read as one array", async () => {
    const usageMetadata = { promptTokenCount: 8, toolUsePromptTokenCount: 2, candidatesTokenCount: 3 };
    const body = [{ candidates: [{}] }, { candidates: [{ finishReason: "STOP" }], usageMetadata }];
    const record = await startMeter().count(JSON_BODY, [JSON.stringify(body)]);
    expect(record).toMatchObject({ inputTokens: 10, outputTokens: 3 });
  });

  test("the estimate of a cut chat completion covers each of its choices", async () => {
    const choices = Array(3).fill({ delta: { content: "x".repeat(40) } });
    expect(await startMeter().count(EVENTS, [eventText({ choices })])).toMatchObject({ outputTokens: 30 });
  });

  test("an event that is too long to hold is skipped, and those after it are read", async () => {
    const huge = ["data: ", ...Array(9).fill("x".repeat(2 ** 20)), "\n\n"];
    const record = await startMeter().count(EVENTS, [
      eventText(start),
      ...huge,
      eventText(delta({ output_tokens: 9 })),
    ]);
    expect(record).toMatchObject({ inputTokens: 30, outputTokens: 9 });
  });

  test("an answer that cannot be read is estimated, never free", async () => {
    const { count, countMessage } = startMeter();
    const estimated = { inputTokens: REQUEST_BYTES / 4 };
    expect(await count(JSON_BODY, ["x".repeat(400)])).toMatchObject({ ...estimated, outputTokens: 100 });
    for (const input_tokens of [-5, "many", null, {}])
      expect(await countMessage({ input_tokens, output_tokens: 1 })).toMatchObject(estimated);
  });

  test("an answer that is nested too deep to measure is counted all the same", async () => {
    const output = "[".repeat(100_000) + "]".repeat(100_000);
    const body = `{"object":"response","usage":{"input_tokens":7,"output_tokens":3},"output":${output}}`;
    expect(await startMeter().count(JSON_BODY, [body])).toMatchObject({ inputTokens: 7, outputTokens: 3 });
  });

  test("an absurd count is capped before it is priced, so that sums stay finite", async () => {
    const { countMessage } = startMeter({ prices: { m: { input: 100, output: 0 } } });
    const record = await countMessage({ input_tokens: 1e308, output_tokens: 0.6 });
    expect(record).toMatchObject({ inputTokens: 1e10, outputTokens: 1, usd: 1e6 });
  });

  test("a call that the provider refuses, or never gets, costs nothing", async () => {
    const { meter, store, admit } = startMeter();
    const [refused, unanswered] = [await admit(), await admit()];
    refused.begin(429, JSON_BODY);
    refused.write(Buffer.from("{}"));
    for (const call of [refused, unanswered]) call.end();
    await meter.flush();
    expect(await store.usage.report({ groupBy: [] })).toEqual([]);
  });
});

describe("a stream that ends in an error", () => {
  const error = { type: "overloaded_error", message: "Overloaded" };
  const created = { type: "response.created", response: { usage: null } };

  test.each([
    [[{ type: "error", error }]],
    [[{ error: { code: 503, message: "Overloaded" } }]],
    [[created, { type: "error", code: "server_error", message: "Overloaded" }]],
    [[created, { type: "response.failed", response: { error, usage: null } }]],
    [[{ error, choices: [{ delta: { content: "" }, finish_reason: "error" }] }]],
  ])("costs nothing if that is all: %j", async (events) => {
    const { countEvents, store } = startMeter();
    expect(await countEvents(events)).toBeUndefined();
    expect(await store.usage.report({ groupBy: [] })).toEqual([]);
  });

  test("counts what the model had written", async () => {
    const events = [created, { type: "response.output_text.delta", delta: "word" }, { type: "error", error }];
    expect(await startMeter().countEvents(events)).toMatchObject({ inputTokens: 1000, outputTokens: 1 });
  });
});

describe("a compatible provider", () => {
  const said = { choices: [{ delta: { content: "x".repeat(40) } }] };
  const done = { choices: [{ delta: {}, finish_reason: "stop" }] };
  const totals = { prompt_tokens: 900, completion_tokens: 70, total_tokens: 970 };
  const cached = { ...totals, prompt_tokens_details: { cached_tokens: 600 } };
  const thoughts = { completion_tokens: 20, completion_tokens_details: { reasoning_tokens: 50 } };
  const start = (usage) => ({ type: "message_start", message: { usage } });
  const delta = (usage) => ({ type: "message_delta", usage });
  const input = { input_tokens: 300, cache_read_input_tokens: 600 };
  const zeros = { input_tokens: 0, cache_read_input_tokens: 0, output_tokens: 0 };

  test.each([
    [
      "counts in the choice",
      [{ choices: [{ ...done.choices[0], usage: { ...totals, cached_tokens: 600 } }] }],
    ],
    ["counts in a field of its own", [{ ...done, x_groq: { usage: cached } }]],
    ["counts in a chunk with no choices", [done, { usage: cached }]],
    ["counts after the end", [done, { choices: [{ delta: { content: "" } }], usage: cached }]],
    ["cache hits", [{ ...done, usage: { ...totals, prompt_cache_hit_tokens: 600 } }]],
    [
      "the cache apart",
      [{ ...done, usage: { ...totals, prompt_tokens: 300, cache_read_input_tokens: 600 } }],
    ],
    ["reasoning apart", [{ ...done, usage: { ...cached, ...thoughts } }]],
    ["reasoning only in the total", [{ ...done, usage: { ...cached, completion_tokens: 20 } }]],
    [
      "the other API's names",
      [{ ...done, usage: { input_tokens: 900, output_tokens: 70, cached_tokens: 600 } }],
    ],
    ["zeros at the start", [start(zeros), delta({ ...input, output_tokens: 70 })]],
    ["zeros at the end", [start(input), delta({ ...zeros, output_tokens: 70 })]],
  ])("is counted with %s", async (_, events) => {
    const record = await startMeter().countEvents(events);
    expect(record).toMatchObject({ inputTokens: 900, cachedTokens: 600, outputTokens: 70 });
  });

  test("that gives zeros, or counts so far, is estimated", async () => {
    const { countEvents } = startMeter();
    const none = { prompt_tokens: 0, completion_tokens: 0 };
    expect(await countEvents([said, { ...done, usage: none }])).toMatchObject({
      inputTokens: 1000,
      outputTokens: 10,
    });
    const cut = [{ ...said, usage: { ...none, prompt_tokens: 900 } }];
    expect(await countEvents(cut)).toMatchObject({ inputTokens: 900, outputTokens: 10 });
  });

  test("that the catalog knows by its URL is read and priced in its own way", async () => {
    const { countEvents } = startMeter({ upstream: "https://api.x.ai/v1" });
    const usage = { prompt_tokens: 900, ...thoughts };
    expect(await countEvents([{ ...done, usage }])).toMatchObject({ outputTokens: 70, reasoningTokens: 50 });
    const atBedrock = startMeter({ upstream: "https://bedrock-runtime.us-east-1.amazonaws.com/" });
    expect((await atBedrock.countMessage({ input_tokens: 1e5 }, "claude-opus-5-5")).usd).toBe(0.44);
  });

  test("that says what it charged is believed, unless the operator has priced the model", async () => {
    const { countEvents } = startMeter({ prices: { mine: { input: 1000, output: 0 } } });
    const costOf = async (more, model = "gpt-5") =>
      (await countEvents([{ ...done, usage: { ...totals, ...more } }], model)).usd;
    const charged = { cost: 0.25, is_byok: false, cost_details: { upstream_inference_cost: 2 } };
    expect(await costOf(charged)).toBe(0.25);
    expect(await costOf({ ...charged, is_byok: true })).toBe(2.25);
    expect(await costOf({ cost_in_usd_ticks: 5e9 })).toBe(0.5);
    expect(await costOf({ cost: 77 })).toBe(await costOf({}));
    expect(await costOf(charged, "mine")).toBe(0.9);
  });
});

describe("prices", () => {
  const usage = {
    input_tokens: 1000,
    cache_read_input_tokens: 20_000,
    cache_creation_input_tokens: 4000,
    output_tokens: 500,
  };

  test("the bundled ones price the cache apart, and are never fetched", async () => {
    const fetch = vi.spyOn(globalThis, "fetch").mockRejectedValue(new Error("no network"));
    onTestFinished(() => fetch.mockRestore());
    const { usd } = await startMeter().countMessage(usage, "claude-sonnet-4-5-20250929");
    expect(usd).toBeCloseTo((1000 * 3 + 20_000 * 0.3 + 4000 * 3.75 + 500 * 15) / 1e6, 9);
    expect(fetch).not.toHaveBeenCalled();
  });

  test("the operator's come first, and a model with none has null", async () => {
    const prices = {
      "claude-sonnet-4-5": { input: 1, output: 2 },
      mine: { input: 1, output: 2, cacheRead: 0.1, cacheWrite: 3 },
      free: { input: 0, output: 0 },
    };
    const { countMessage } = startMeter({ prices });
    const costs = { "claude-sonnet-4-5": 0.009, mine: 0.016, free: 0, unknown: null, constructor: null };
    for (const [model, usd] of Object.entries(costs))
      expect(await countMessage(usage, model)).toMatchObject({ model, usd });
  });

  test.each([
    ["anthropic/claude-sonnet-4.5", 3],
    ["openrouter/anthropic/claude-sonnet-4.5", 3],
    ["anthropic/claude-opus-5-5", 4],
    ["global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3],
    ["us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3],
    ["arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5-5", 4.4],
    ["claude-sonnet-4-5@20250929", 3],
    ["gpt-6.2-sol", 2],
    ["openai/gpt-6.2-astra", 8],
    ["gpt-6.1-terra", 1],
  ])("%s costs $%d for a million tokens of input", async (model, rate) => {
    expect((await startMeter().countMessage({ input_tokens: 1e5 }, model)).usd).toBeCloseTo(rate / 10, 9);
  });

  test("`like` gives another model's rates, and `input` alone implies those of the cache", async () => {
    const prices = {
      next: { like: "claude-sonnet-4-5" },
      mine: { input: 3, output: 15 },
      yours: { like: "mine" },
      round: { like: "about" },
      about: { like: "round" },
      "gpt-4o": { input: 2, output: 0 },
    };
    const { countMessage } = startMeter({ prices });
    for (const model of ["next", "mine", "yours"])
      expect((await countMessage(usage, model)).usd).toBe(0.0315);
    expect((await countMessage({ input_tokens: 1e6 }, "next")).usd).toBe(6);
    expect((await countMessage(usage, "round")).usd).toBeNull();
    // Its list price halves cached input.
    expect((await countMessage({ cache_read_input_tokens: 1e6 }, "gpt-4o")).usd).toBe(1);
  });

  test("fast speed and inference in the US raise the price of tokens, and not of searches", async () => {
    const { countEvents } = startMeter();
    const costOf = async (terms) => {
      const start = { type: "message_start", message: { usage: { input_tokens: 1e5, ...terms } } };
      const usage = { output_tokens: 1e4, server_tool_use: { web_search_requests: 1 } };
      return (await countEvents([start, { type: "message_delta", usage }], "claude-opus-5-5")).usd;
    };
    expect(await costOf({ speed: "standard", inference_geo: "global" })).toBe(0.61);
    expect(await costOf({ speed: "fast" })).toBe(1.21);
    expect(await costOf({ speed: "fast", inference_geo: "us" })).toBe(1.33);
  });

  test("an advisor, and a model that declined partway, are billed at their own rates", async () => {
    const { countMessage } = startMeter();
    const step = (type, model, output_tokens = 1e4) => ({ type, model, input_tokens: 1e5, output_tokens });
    const count = (...iterations) =>
      countMessage({ input_tokens: 1e5, output_tokens: 1e4, iterations }, "claude-sonnet-5-5");
    const both = { inputTokens: 2e5, outputTokens: 2e4, usd: 0.9 };
    expect(await count(step("message"), step("advisor_message", "claude-opus-5-5"))).toMatchObject(both);
    expect(await count(step("message", "claude-opus-5-5"), step("fallback_message"))).toMatchObject(both);
    expect((await count(step("message", "claude-opus-5-5", 0), step("fallback_message"))).usd).toBe(0.3);
  });

  test("Google's and OpenAI's searches are billed as each counts them", async () => {
    const { countEvents } = startMeter();
    const googleCost = async (modelVersion, webSearchQueries) => {
      const candidates = [{ finishReason: "STOP", groundingMetadata: { webSearchQueries } }];
      const chunk = { candidates, modelVersion, usageMetadata: { promptTokenCount: 1 } };
      return (await countEvents([chunk, chunk], modelVersion)).usd;
    };
    expect(await googleCost("gemini-2.5-pro", ["a", "b"])).toBeCloseTo(0.035, 5);
    expect(await googleCost("gemini-3.8-flash", ["a", "b", "a", ""])).toBeCloseTo(0.028, 5);

    const output = ["search", "open_page", "search"].map((type, id) => ({
      type: "web_search_call",
      id,
      action: { type },
    }));
    const events = [
      ...output.map((item) => ({ type: "response.output_item.done", item })),
      { type: "response.completed", response: { output, usage: { input_tokens: 1, output_tokens: 0 } } },
    ];
    expect((await countEvents(events, "gpt-6.2-astra")).usd).toBeCloseTo(0.02, 4);
  });

  test("a search has the usual price where the model's list prices have none, unless the model is free", async () => {
    const { countMessage } = startMeter({ prices: { free: { input: 0, output: 0 } } });
    const searched = { input_tokens: 1, server_tool_use: { web_search_requests: 2 } };
    for (const [model, usd] of Object.entries({ "gpt-5.3-codex": 0.02, "gpt-5": 0.02, free: 0 }))
      expect((await countMessage(searched, model)).usd).toBeCloseTo(usd, 4);
  });

  test("a call costs what the model that answered does, unless the operator priced the one it named", async () => {
    const { count } = startMeter({ prices: { mine: { input: 7, output: 0 } } });
    const response = { object: "response", model: "gpt-5", usage: { input_tokens: 1e6, output_tokens: 0 } };
    const costAs = async (model) => (await count(JSON_BODY, [JSON.stringify(response)], model)).usd;
    expect([await costAs("gpt-5-nano"), await costAs("mine")]).toEqual([1.25, 7]);
  });

  test("an alias costs what the model that answered does, at the tier that served it", async () => {
    const { count } = startMeter();
    const response = { object: "response", model: "gpt-5", usage: { input_tokens: 1e6, output_tokens: 0 } };
    const costAt = async (service_tier) =>
      (await count(JSON_BODY, [JSON.stringify({ ...response, service_tier })], "alias")).usd;
    expect([await costAt("default"), await costAt("priority")]).toEqual([1.25, 2.5]);
    expect(await costAt("ultrafast")).toBe(7.5);
  });
});

describe("a budget", () => {
  const spend = { input_tokens: 60, output_tokens: 40 };

  test.each([
    ["day", "2028-02-29T23:59:59Z", "2028-02-29", "2028-03-01"],
    ["week", "2027-01-03T23:59:59Z", "2026-12-28", "2027-01-04"],
    ["week", "2027-01-04T00:00:00Z", "2027-01-04", "2027-01-11"],
    ["month", "2026-12-31T12:00:00Z", "2026-12-01", "2027-01-01"],
  ])("for a %s, at %s, runs from %s to %s", (per, now, start, end) => {
    expect(periodOf(per, Date.parse(now))).toEqual({ start: Date.parse(start), end: Date.parse(end) });
  });

  test("counts a call from the moment that it ends, and starts afresh in the next period", async () => {
    vi.useFakeTimers({ now: Date.parse("2030-01-31T23:00:00Z"), toFake: ["Date"] });
    onTestFinished(() => void vi.useRealTimers());
    const { admit } = startMeter({ budget: { tokens: 100, per: "month" } });
    const call = await admit();
    call.begin(200, JSON_BODY);
    call.write(Buffer.from(JSON.stringify({ type: "message", usage: spend })));
    call.end();
    await expect(admit()).rejects.toMatchObject({
      data: { code: "budget_exceeded", resetsAt: "2030-02-01T00:00:00.000Z" },
    });
    vi.setSystemTime(Date.parse("2030-02-01T00:00:00Z"));
    await admit();
  });

  test("that refuses a call which waited past its turn's end cancels no turn", async () => {
    const { meter, admit, startTurn } = startMeter({ budget: { tokens: 100, per: "day" } });
    const open = await admit();
    // Stopping a turn sends its agent a cancel for the session, which would hit the session's next turn.
    const stop = vi.fn();
    const ended = startTurn("session", stop);
    const waiting = admit("m", ["session"]);
    await meter.endTurn(ended);
    startTurn("session", stop);
    open.begin(200, JSON_BODY);
    open.write(Buffer.from(JSON.stringify({ type: "message", usage: spend })));
    open.end();
    await expect(waiting).rejects.toMatchObject(refusal("budget_exceeded"));
    expect(stop).not.toHaveBeenCalled();
  });

  test("in dollars refuses a model with no price, and ends only the worker's turn that chose it", async () => {
    const { admit, startTurn } = startMeter({ budget: { usd: 1, per: "day" } });
    const stopped = [];
    for (const [id, model] of Object.entries({ asker: "mine[high]", other: "gpt-5[high]" }))
      startTurn(id, ({ reason }) => stopped.push([id, reason]), model);
    await expect(admit("for-titles", ["other"])).rejects.toMatchObject(refusal("model_not_priced"));
    await expect(admit("mine", ["asker", "other"])).rejects.toThrow('add prices: { "mine": { like: … } }');
    expect(stopped).toEqual([["asker", "model_not_priced"]]);
    await admit("gpt-5", ["asker", "other"]);
  });

  test("sets aside the price of plain input where writing to the cache costs less", async () => {
    const prices = { m: { input: 1000, output: 0, cacheWrite: 0 } };
    const { admit, store } = startMeter({ budget: { usd: 1, per: "day" }, prices });
    await admit();
    expect(await store.db.read(sql`select tokens, usd from open_calls`)).toEqual([
      { tokens: 133_000, usd: 5 },
    ]);
  });

  test("admits nothing while usage cannot be stored, and then counts that usage once", async () => {
    const { store, admit, countMessage } = startMeter({ budget: { tokens: 1000, per: "day" } });
    const write = store.db.write.bind(store.db);
    // The commit goes through, but its answer is lost.
    const failing = vi.spyOn(store.db, "write").mockImplementation(async (...statements) => {
      const isApplied = await write(...statements);
      if (!statements[0].sql.includes(" usage ")) return isApplied;
      throw new Refusal("storage_failed", "The connection broke.");
    });
    await countMessage(spend);
    await expect(admit()).rejects.toMatchObject(refusal("storage_failed"));
    failing.mockRestore();
    await admit();
    expect(await store.usage.spending("owner", 0)).toEqual({ tokens: 100, usd: 0 });
  });
});

test("a report adds up days in UTC, from `since` and up to `until`", async () => {
  const { store } = startMeter();
  const times = [
    "2030-01-01T10:00:00Z",
    "2030-01-01T23:59:59Z",
    "2030-01-02T00:00:00Z",
    "2030-01-05T10:00:00Z",
  ].map(Date.parse);
  const used = { inputTokens: 1, outputTokens: 0, cachedTokens: 0, cacheWriteTokens: 0, reasoningTokens: 0 };
  for (const at of times)
    await store.usage.add({ id: String(at), at, user: "u", agent: "a", model: "m", ...used, usd: 0.1 });
  expect(await store.usage.report({ groupBy: ["day"] })).toMatchObject([
    { day: "2030-01-01", requests: 2 },
    { day: "2030-01-02", requests: 1 },
    { day: "2030-01-05", requests: 1 },
  ]);
  expect(await store.usage.report({ groupBy: [], since: times[1] })).toMatchObject([
    { requests: 3, usd: 0.3 },
  ]);
  expect(await store.usage.report({ groupBy: [], since: times[1], until: times[3] })).toMatchObject([
    { requests: 2 },
  ]);
});

describe("a turn", () => {
  const spend = { input_tokens: 60, output_tokens: 40 };
  const claim = { result: { usage: { inputTokens: 5, outputTokens: 5 } } };
  /** An agent's report of the input that each model had. */
  const reportOf = (inputs) => {
    const model_usage = Object.entries(inputs).map(([model, inputTokens]) => ({
      model,
      token_count: { inputTokens },
    }));
    return { result: { _meta: { quota: { model_usage } } } };
  };

  test("has its own calls, and what its agent reports is then ignored", async () => {
    const { meter, countMessage, startTurn } = startMeter();
    const tally = startTurn("running");
    expect(await countMessage(spend, "m", ["idle", "running"])).toMatchObject({ sessionId: "running" });
    expect(await meter.endTurn(tally, claim)).toMatchObject({ requests: 1, inputTokens: 60, usd: null });
  });

  test("whose main model has no price is the last under a budget, though its other models have", async () => {
    const { meter, startTurn } = startMeter({ budget: { usd: 1, per: "day" } });
    const next = () => meter.admitPrompt({ user: "owner", agent: "agent" });
    await meter.endTurn(startTurn("s"), reportOf({ "gpt-5": 9000, "for-titles": 10 }));
    await next();
    await meter.endTurn(startTurn("s"), reportOf({ mine: 9000, "gpt-5": 10 }));
    await expect(next()).rejects.toMatchObject({ data: { code: "model_not_priced", model: "mine" } });
  });

  test("costs the operator's price for its model's name with the agent's settings, or else without", async () => {
    const prices = { "mine[high]": { input: 2, output: 0 }, mine: { input: 1, output: 0 } };
    const { meter, startTurn } = startMeter({ prices });
    const unnamed = { result: { usage: { inputTokens: 1e6 } } };
    for (const [model, usd] of Object.entries({ "mine[high]": 2, "mine[low]": 1 })) {
      expect(await meter.endTurn(startTurn("s"), reportOf({ [model]: 1e6 }))).toMatchObject({ usd });
      expect(await meter.endTurn(startTurn("s", undefined, model), unnamed)).toMatchObject({ usd });
    }
  });

  test("with absurd counts is stored, and its dollars stay a number", async () => {
    const { meter, store, startTurn } = startMeter();
    await meter.endTurn(startTurn("s"), { ...reportOf({ a: 1e308, b: 1e308 }), usd: 4 });
    expect(await store.usage.spending("owner", 0)).toEqual({ tokens: 2e10, usd: 4 });
  });

  test("that runs beside another on one worker is not counted twice, nor given the other's calls", async () => {
    const { meter, store, countMessage, startTurn } = startMeter();
    const tallies = [startTurn("a"), startTurn("b")];
    await countMessage(spend, "m", ["a", "b"]);
    for (const tally of tallies) expect(await meter.endTurn(tally, claim)).toBeUndefined();
    expect(await store.usage.report({ groupBy: ["session"] })).toMatchObject([
      { session: null, inputTokens: 60 },
    ]);
  });
});
