import { expect, test } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { chat } from "../support/clients/chat.ts";
import { connect, refusal, script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { scripted, until } from "../support/gateway.ts";
import { startIssuer } from "../support/servers/issuer.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

/* The scripted agent calls no model here, so what it reports is what counts. */

const prices = { priced: { input: 1000, output: 2000 } };

/** A turn of 100 tokens, which cost $0.14 on the model `priced`. */
function spend(model = "priced", usage = { inputTokens: 60, outputTokens: 40 }) {
  return script([
    "result",
    { stopReason: "end_turn", usage, _meta: { quota: { model_usage: [{ model }] } } },
  ]);
}
const SPENT = { requests: 1, inputTokens: 60, outputTokens: 40, cachedTokens: 0, usd: 0.14 };

async function session(gateway, token) {
  const client = await connect(gateway, { token });
  const id = await client.newSession();
  return { id, prompt: (text) => client.prompt(id, text), client };
}

const get = async (gateway, path, token) => (await gateway.fetch(path, { token })).json();
const usageOf = (answer) => answer._meta?.["acp-gateway"]?.usage;

test("a turn's usage is in its answer, the chat client, its history, the gateway's log and the metrics", async () => {
  const gateway = await sharedGateway({ prices, agents: { counted: scripted() } });
  const client = await chat(gateway);
  expect((await client.sendMessage(spend())).turn.usage).toEqual(SPENT);
  expect((await client.sendMessage("free")).turn).not.toHaveProperty("usage");
  const later = await chat(gateway, { sessionId: client.snapshot.sessionId });
  expect(later.snapshot.turns[0].usage).toEqual(SPENT);
  expect(usageOf(await (await session(gateway)).prompt(spend()))).toEqual(SPENT);
  await until(() => expect(gateway.logs.find(({ msg }) => msg === "turn ended").usage).toEqual(SPENT));
  const metrics = await (await gateway.fetch("/metrics")).text();
  expect(metrics).toContain('acp_gateway_tokens_total{agent="counted",kind="output"} 80\n');
  expect(metrics).toContain('acp_gateway_cost_usd_total{agent="counted"} 0.28\n');
});

test("an agent's report gives the same counts, whichever way it splits them", async () => {
  const { prompt } = await session(await sharedGateway());
  for (const usage of [
    { inputTokens: 100, cachedReadTokens: 30, outputTokens: 40, thoughtTokens: 10, totalTokens: 140 },
    { inputTokens: 70, cachedReadTokens: 30, outputTokens: 50, thoughtTokens: 10, totalTokens: 150 },
    { inputTokens: 70, cachedReadTokens: 30, outputTokens: 40, thoughtTokens: 10, totalTokens: 150 },
    { inputTokens: 5, cachedReadTokens: 30, cachedWriteTokens: 65, outputTokens: 50 },
  ]) {
    const counted = usageOf(await prompt(spend("any", usage)));
    expect(counted).toMatchObject({ inputTokens: 100, cachedTokens: 30, outputTokens: 50, usd: null });
  }
  expect(usageOf(await prompt(spend("any", { inputTokens: -9, outputTokens: "many" })))).toBeUndefined();
});

test("a turn is priced as the calls that it was, and not as one long call", async () => {
  const { prompt } = await session(await sharedGateway());
  const costOf = async (updates, usage = { inputTokens: 400_000, outputTokens: 10_000 }) => {
    const _meta = { quota: { model_usage: [{ model: "gemini-2.5-pro" }] } };
    const steps = [
      ...updates.map((update) => ["update", update]),
      ["result", { stopReason: "end_turn", usage, _meta }],
    ];
    return usageOf(await prompt(script(...steps))).usd;
  };
  const context = (used) => ({ sessionUpdate: "usage_update", used, size: 1e6 });
  const tool = (_, index) => ({ sessionUpdate: "tool_call", toolCallId: `t${index}`, title: "Look" });
  expect(await costOf(Array(10).fill(context(40_000)))).toBe(0.6);
  expect(await costOf(Array.from({ length: 9 }, tool))).toBe(0.6);
  expect(await costOf([])).toBe(1.15);
  expect(await costOf([context(100_000), context(300_000)])).toBe(1.0125);
  const ofAllCalls = { ...context(40_100), cost: { amount: 0.5, currency: "USD" } };
  expect(await costOf([tool(0, 0), ofAllCalls], { inputTokens: 40_000, outputTokens: 100 })).toBe(0.5);
});

test("a turn's models are each priced at their own rates", async () => {
  const { prompt } = await session(await sharedGateway());
  const usedBy = async (...model_usage) => {
    const usage = { inputTokens: 100_000, outputTokens: 0 };
    return usageOf(
      await prompt(script(["result", { stopReason: "end_turn", usage, _meta: { quota: { model_usage } } }])),
    );
  };
  const row = (model, token_count) => ({ model, token_count });
  expect(
    await usedBy(
      row("claude-opus-5-5", { inputTokens: 100_000 }),
      row("claude-haiku-4-5", { inputTokens: 50_000 }),
    ),
  ).toMatchObject({ inputTokens: 150_000, usd: 0.45 });
  expect(
    await usedBy(row("gemini-2.5-pro", { input_tokens: 20_000 }), row("auto", { input_tokens: 80_000 })),
  ).toMatchObject({ inputTokens: 100_000, usd: 0.125 });
});

test("where the model has no price, a turn costs what the agent's running total grew by", async () => {
  const { prompt } = await session(await sharedGateway());
  const costOf = async (amount, currency = "USD") => {
    const update = { sessionUpdate: "usage_update", used: 1, size: 9, cost: { amount, currency } };
    return usageOf(await prompt(script(["update", update])))?.usd;
  };
  const costs = [
    await costOf(0.5),
    await costOf(0.7),
    await costOf(0.7),
    await costOf(0.1),
    await costOf(9, "EUR"),
  ];
  expect(costs).toEqual([0.5, 0.2, undefined, 0.1, undefined]);
});

test("a user sees their own usage and an admin everyone's, also of a deleted session", async () => {
  const gateway = await sharedUsers({ prices });
  const since = new Date().toISOString();
  const [owner, stranger] = [await session(gateway, "owner"), await session(gateway, "stranger")];
  await owner.prompt(spend());
  await owner.prompt(spend("un\0known"));
  await stranger.prompt(spend());
  expect((await gateway.fetch(`/v2/sessions/${owner.id}`, { token: "owner", method: "DELETE" })).status).toBe(
    204,
  );
  const rows = async (token, query = "") =>
    (await get(gateway, `/v2/usage?since=${since}&${query}`, token)).rows;
  const mixed = { ...SPENT, requests: 2, inputTokens: 120, outputTokens: 80, unpricedRequests: 1 };
  const [own, others] = [
    { user: gateway.nameOf("owner"), ...mixed },
    { user: gateway.nameOf("stranger"), ...SPENT },
  ];

  expect(await rows("owner")).toEqual([own]);
  expect(await rows("ops")).toEqual([own, others]);
  expect(await rows("ops", `user=${others.user}`)).toEqual([others]);
  expect(await rows("stranger", `user=${own.user}`)).toEqual([]);
  expect(await rows("stranger", `sessionId=${owner.id}`)).toEqual([]);
  expect(await rows("owner", `until=${since}`)).toEqual([]);
  const where = { agent: "scripted", session: owner.id, day: expect.stringMatching(/^\d{4}-\d\d-\d\d$/) };
  expect(await rows("owner", "groupBy=model, agent,session,day")).toEqual([
    { model: "priced", ...where, ...SPENT },
    { model: "un?known", ...where, ...SPENT, usd: null, unpricedRequests: 1 },
  ]);
  for (const [query, fix] of [
    ["groupBy=team", "user, agent, model"],
    ["until=friday", "ISO time"],
  ])
    expect(await get(gateway, `/v2/usage?${query}`, "ops")).toMatchObject({
      status: 400,
      detail: expect.stringContaining(fix),
    });
});

test("a spent budget refuses its user's next prompt and ends their running turn, until it is raised", async () => {
  const config = { prices, timeouts: { sweep: "50ms" } };
  const tokens = (usd) => [
    { name: "owner", token: "owner", budget: { usd, tokens: 1000, per: "month" } },
    { name: "stranger", token: "stranger" },
    { name: "ops", token: "ops", admin: true },
  ];
  const gateway = await sharedGateway({ ...config, auth: { tokens: tokens(0.28) } });
  const [spender, waiter] = [await session(gateway, "owner"), await session(gateway, "owner")];
  const waiting = waiter.prompt(script(["say", "waiting"], ["waitForCancel"])).catch((error) => error);
  await until(() => expect(waiter.client.text(waiter.id)).toBe("waiting"));
  await spender.prompt(spend());
  const balance = {
    user: gateway.nameOf("owner"),
    per: "month",
    resetsAt: expect.stringMatching(/-01T00:00:00.000Z$/),
    usd: { limit: 0.28, spent: 0.14, left: 0.14 },
    tokens: { limit: 1000, spent: 100, left: 900 },
  };
  for (const [token, budgets] of Object.entries({ owner: [balance], ops: [balance], stranger: [] }))
    expect(await get(gateway, "/v2/budgets", token)).toEqual({ budgets });

  await spender.prompt(spend());
  expect(await waiting).toMatchObject(refusal("budget_exceeded"));
  await expect(spender.prompt("more")).rejects.toThrow("Your budget of $0.28 a month is spent");
  expect((await (await session(gateway, "stranger")).prompt("mine")).text).toBe("mine");
  await gateway.reload({ ...config, auth: { tokens: tokens(1) } });
  expect((await spender.prompt("more")).text).toBe("more");
});

test("a model that turns out to have no price is refused from then on under a budget in dollars", async () => {
  const auth = { tokens: [{ name: "owner", token: "owner", budget: { usd: 5, per: "week" } }] };
  const gateway = await sharedGateway({ auth });
  await (await session(gateway, "owner")).prompt(spend("priced"));
  const { prompt } = await session(gateway, "owner");
  await expect(prompt("next")).rejects.toMatchObject({ data: { code: "model_not_priced", model: "priced" } });
  await gateway.reload({ auth, prices });
  expect((await prompt("next")).text).toBe("next");
});

test("each OIDC user has a budget of their own", async () => {
  const issuer = await startIssuer();
  const budget = { tokens: 100, per: "month" };
  const oidc = { issuer: issuer.url, audience: "gateway", admins: ["budget-admin"], budget };
  const gateway = await sharedGateway({ auth: { oidc } });
  const [spender, admin] = [
    await issuer.sign({ sub: "budget-spender" }),
    await issuer.sign({ sub: "budget-admin" }),
  ];
  const { prompt } = await session(gateway, spender);
  await prompt(spend());
  await expect(prompt("more")).rejects.toMatchObject(refusal("budget_exceeded"));
  expect((await get(gateway, "/v2/budgets", admin)).budgets).toMatchObject([
    { user: "oidc:budget-admin", tokens: { left: 100 } },
    { user: "oidc:budget-spender", tokens: { left: 0 } },
  ]);
});

test("`usage` prints a table with budgets, or JSON", async () => {
  const gateway = await sharedUsers({ prices }, { budget: { tokens: 5000, per: "month" } });
  const { prompt } = await session(gateway, "owner");
  await prompt(spend());
  await prompt(spend("unknown"));
  const usage = async (...args) =>
    (
      await runCommand(["usage", "--url", gateway.url, ...args], gateway.folder, {
        ACP_GATEWAY_TOKEN: "owner",
      })
    ).stdout;
  const [table, json] = await Promise.all([usage("--group-by", "model"), usage("--json")]);
  expect(table.split("\n").map((line) => line.split(/ {2,}/))).toEqual([
    ["MODEL", "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"],
    ["priced", "1", "60", "0", "40", "$0.14"],
    ["unknown", "1", "60", "0", "40", "- *"],
    ["total", "2", "120", "0", "80", "$0.14 *"],
    [expect.stringContaining('add them to "prices"')],
    [""],
    ["USER", "BUDGET", "LEFT", "RESETS"],
    [gateway.nameOf("owner"), "5,000 tokens a month", "4,800 tokens", expect.stringMatching(/-01$/)],
  ]);
  expect(JSON.parse(json)).toMatchObject({
    rows: [{ requests: 2, usd: 0.14 }],
    budgets: [{ tokens: { left: 4800 } }],
  });
});

test.each([
  [{ usd: "$50", per: "week" }, "no sign or unit"],
  [{ tokens: "20M", per: "week" }, "digits alone"],
  [{ per: "week" }, "usd, tokens or both"],
  [{ usd: 50, per: "weekly" }, 'Did you mean "week"'],
])("the budget %j is refused, with the fix", (budget, fix) => {
  expect(() => configFrom({ auth: { tokens: [{ name: "ci", token: "ci", budget }] } })).toThrow(fix);
});

test.each([{ like: "gpt-5", input: 1 }, { input: 1 }, {}])(
  "the price %j is refused, with the fix",
  (price) => {
    expect(() => configFrom({ prices: { mine: price } })).toThrow("either input and output, or like alone");
  },
);
