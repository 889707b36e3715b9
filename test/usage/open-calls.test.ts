import { randomBytes } from "node:crypto";
import Sqlite from "libsql";
import { expect, onTestFinished, test } from "vitest";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { UsageTable } from "../../src/store/tables/usage.ts";
import { estimateCall } from "../../src/usage/estimate.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { callingAgent, callsOf, DEAR, DEAR_ANSWER, statusOf } from "../support/model-calls.ts";
import { startModel } from "../support/servers/model.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const token = "owner";
const auth = (budget) => ({
  tokens: [
    { name: "owner", token, budget },
    { name: "other", token: "other" },
  ],
});
const totals = async (gateway) => (await (await gateway.fetch("/v2/usage", { token })).json()).rows[0];

async function setUp(budget, { format, start = sharedGateway } = {}) {
  const model = await startModel();
  const gateway = await start({ auth: auth(budget), agents: { scripted: callingAgent(model, format) } });
  return { model, gateway, call: await callsOf(gateway, token) };
}

test.each([{ usd: 1 }, { tokens: 50_000 }])(
  "60 calls at once pass a budget of %j by one call at most",
  async (limit) => {
    const { model, gateway, call } = await setUp({ ...limit, per: "month" });
    model.answer(...Array(60).fill(DEAR_ANSWER));
    const statuses = await Promise.all(Array.from({ length: 60 }, () => call(DEAR).then(statusOf)));
    expect(statuses.toSorted()).toEqual([...Array(3).fill(200), ...Array(57).fill(400)]);
    expect(await totals(gateway)).toMatchObject({ requests: 3, usd: 1.08012 });
  },
);

test("calls run together while the budget has room for them, and the next waits and is not refused", async () => {
  const { model, gateway, call } = await setUp({ usd: 1, per: "month" });
  model.answer(...Array(3).fill({ text: ["Hm"], hang: true }));
  const stops = [0, 1, 2, 3].map(() => new AbortController());
  const open = await Promise.all(stops.slice(0, 3).map(({ signal }) => call(DEAR, { signal })));
  const [leaving, waiting] = [call(DEAR, { signal: stops[3].signal }).catch(() => {}), call(DEAR)];
  expect(await statusOf(await (await callsOf(gateway, "other"))(DEAR))).toBe(200);
  expect(model.served).toHaveLength(4);

  stops[3].abort();
  await leaving;
  await open[0].body.cancel();
  expect(await statusOf(await waiting)).toBe(200);
  for (const stop of stops) stop.abort();
});

test("a call that the provider refuses gives its room back", async () => {
  const { model, call } = await setUp({ usd: 0.01, per: "month" });
  model.answer({ error: { status: 529 } });
  expect([await statusOf(await call(DEAR)), await statusOf(await call(DEAR))]).toEqual([529, 200]);
});

test("a call that kill -9 cuts is counted once, as far as it had come", async () => {
  const { model, gateway, call } = await setUp(undefined, { start: serve });
  model.answer({ text: ["x".repeat(400)], tokens: { input: 90_000, cached: 80_000 }, hang: true });
  const cut = (await call(DEAR)).text().catch(() => {});
  const db = new Sqlite(`${gateway.folder}/data/gateway.db`);
  await until(() =>
    expect(db.prepare("select record from open_calls").all()[0].record).toContain('"outputTokens":100,'),
  );
  db.close();
  await gateway.restart("SIGKILL");
  await cut;
  const counted = { requests: 1, inputTokens: 90_000, cachedTokens: 80_000, outputTokens: 100, usd: 0.058 };
  expect(await totals(gateway)).toMatchObject(counted);
  await gateway.restart("SIGKILL");
  expect(await totals(gateway)).toMatchObject(counted);
});

test("a node that was taken for dead puts its counts in the place of the estimate", async () => {
  const db = new SqliteDatabase(scratch());
  onTestFinished(() => db.close());
  const ofOtherProcess = { node: null, process: "other", read: db.read.bind(db), write: db.write.bind(db) };
  const [paused, other] = [new UsageTable(db), new UsageTable(ofOtherProcess)];
  const tokens = {
    inputTokens: 10,
    outputTokens: 0,
    cachedTokens: 0,
    cacheWriteTokens: 0,
    reasoningTokens: 0,
  };
  const record = { id: "call", at: 0, user: "u", agent: "a", model: "m", ...tokens, usd: 1 };
  await paused.open(record, { tokens: 99, usd: 9 });
  await other.addOrphans();
  expect(await other.spending("u", 0)).toEqual({ tokens: 10, usd: 1 });
  await paused.add({ ...record, outputTokens: 5, usd: 3 });
  expect(await other.spending("u", 0)).toEqual({ tokens: 15, usd: 3 });
  expect(await other.report({ groupBy: [] })).toMatchObject([{ requests: 1, outputTokens: 5, usd: 3 }]);
});

test("a cut call of OpenAI's has the input of the conversation's last call, as cached", async () => {
  const { model, gateway, call } = await setUp(undefined, { format: "openai" });
  const ask = (...input) =>
    call({ model: "gpt-6.2-sol", stream: true, tools: [{}], input }, { path: "/v1/responses" })
      .then(statusOf)
      .catch(() => {});
  model.answer({ tokens: { input: 100_000, cached: 90_000 } }, { cut: true }, { cut: true });
  await ask("first");
  await until(async () => expect(await totals(gateway)).toBeDefined());
  await ask("first", "x".repeat(397));
  const twice = { requests: 2, inputTokens: 200_100, cachedTokens: 190_000 };
  await until(async () => expect(await totals(gateway)).toMatchObject(twice));
  await ask("another");
  await until(async () =>
    expect(await totals(gateway)).toMatchObject({ requests: 3, cachedTokens: 190_000 }),
  );
});

test("a web search that is a call of its own costs a search, and opening a page nothing", async () => {
  const { gateway, call } = await setUp({ usd: 1, per: "month" }, { format: "openai" });
  for (const commands of [{ search_query: [{ q: "news" }] }, { open: [{ ref_id: "first" }] }]) {
    const body = { model: "gpt-6.2-sol", input: "x".repeat(9000), commands };
    expect(await statusOf(await call(body, { path: "/v1/alpha/search" }))).toBe(200);
  }
  await until(async () =>
    expect(await totals(gateway)).toMatchObject({ requests: 2, inputTokens: 0, usd: 0.01 }),
  );
});

test("an image is estimated as an image in each API's form, and as text where it is text", () => {
  const data = `iVBORw0KGgo${randomBytes(300_000).toString("base64")}`;
  const url = `data:image/png;base64,${data}`;
  const inputOf = (part) => estimateCall(Buffer.from(JSON.stringify([part]))).expected.input_tokens;
  for (const part of [
    { source: { data } },
    { inlineData: { data } },
    { image_url: url },
    { image_url: { url } },
  ])
    expect(inputOf(part)).toBeCloseTo(1600, -2);
  expect(inputOf({ text: JSON.stringify({ data, url }) })).toBeGreaterThan(200_000);
});
