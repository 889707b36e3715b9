import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { choose, connect, refusal, script } from "../support/clients/client.ts";
import { runCommand as runCli } from "../support/clients/command.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { callingAgent, callsOf, DEAR, DEAR_ANSWER, statusOf } from "../support/model-calls.ts";
import { realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { startModel } from "../support/servers/model.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";

describe.skipIf(!hasPostgres)("usage on PostgreSQL", () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres?.remove());

  const token = "owner";
  const auth = (budget) => ({
    tokens: [
      { name: "owner", token, budget },
      { name: "other", token: "other" },
    ],
  });
  const get = async (gateway, path) => (await gateway.fetch(path, { token })).json();

  async function promptOn(gateway) {
    const client = await connect(gateway, { token, handlers: { requestPermission: choose("allow_once") } });
    const sessionId = await client.newSession();
    return (text) => client.prompt(sessionId, text);
  }

  test("one budget ends looping turns on two nodes, and holds after both are killed", async () => {
    const model = await startModel();
    const config = (usd) => ({
      database,
      sandbox: "auto",
      auth: auth({ usd, per: "month" }),
      agents: { gemini: realAgents(model).gemini },
      // A dollar for each call.
      prices: { "gemini-2.5-pro": { input: 1000, output: 0 } },
    });
    const database = await postgres.createDatabase();
    const folder = scratch();
    const nodes = await Promise.all([0, 1].map(() => serve(config(6), { folder })));
    const step = (_, index) => ({ ...runCommand.gemini(`touch step-${index}`), tokens: { input: 1000 } });
    model.answer(...Array.from({ length: 30 }, step));

    const prompts = await Promise.all(nodes.map(promptOn));
    const endings = await Promise.all(prompts.map((prompt) => prompt("Loop").catch((error) => error)));
    expect(endings).toMatchObject([refusal("budget_exceeded"), refusal("budget_exceeded")]);
    const calls = model.served.length;
    expect(calls).toBe(6);

    await Promise.all(nodes.map((node) => node.restart("SIGKILL")));
    const prompt = await promptOn(nodes[1]);
    await expect(prompt("Loop")).rejects.toMatchObject(refusal("budget_exceeded"));
    await nodes[1].reload(config(calls + 2));
    await expect(prompt("Loop")).rejects.toMatchObject(refusal("budget_exceeded"));
    expect(model.served).toHaveLength(calls + 2);
    expect((await get(nodes[0], "/v2/usage")).rows).toMatchObject([{ user: "owner", requests: calls + 2 }]);
  });

  test("calls at once on two nodes pass a budget by one call at most, and a dead node's call counts", async () => {
    const model = await startModel();
    const config = {
      database: await postgres.createDatabase(),
      timeouts: { lease: "6s" },
      auth: auth({ usd: 1, per: "month" }),
      agents: { scripted: callingAgent(model) },
    };
    const folder = scratch();
    const nodes = await Promise.all([0, 1].map(() => serve(config, { folder })));
    const calls = await Promise.all(nodes.map((node) => callsOf(node, token)));
    const statusesOf = (count) =>
      Promise.all(Array.from({ length: count }, (_, index) => calls[index % 2](DEAR).then(statusOf)));
    model.answer({ text: ["Hm"], tokens: { input: 10_000 }, hang: true });
    const cut = (await calls[0]({ ...DEAR, max_tokens: 128_000 })).text().catch(() => {});
    await nodes[0].restart("SIGKILL");
    await cut;
    calls[0] = await callsOf(nodes[0], token);

    model.answer(...Array(60).fill(DEAR_ANSWER));
    const statuses = await statusesOf(60);
    expect(statuses.toSorted()).toEqual([...Array(3).fill(200), ...Array(57).fill(400)]);
    await until(async () => expect((await get(nodes[1], "/v2/usage")).rows).toMatchObject([{ requests: 4 }]));
  });

  describeUnderEachSandbox((sandbox) => {
    test.each(["gemini", "claude", "codex"])(
      "what %s spends on one node ends its loop on another",
      async (agent) => {
        const model = await startModel();
        const config = {
          database: await postgres.createDatabase(),
          sandbox,
          auth: auth({ tokens: 15_000, per: "month" }),
          agents: { [agent]: realAgents(model)[agent] },
        };
        const folder = scratch();
        const [first, second] = await Promise.all([0, 1].map(() => serve(config, { folder })));
        const tokens = { input: 5000, output: 300 };
        const loop = [1, 2, 3, 4].map((step) => ({ ...runCommand[agent](`touch step-${step}`), tokens }));
        model.answer({ text: ["Hello."], tokens }, ...loop);

        await (await promptOn(first))("Hello");
        await expect((await promptOn(second))("Loop")).rejects.toMatchObject(refusal("budget_exceeded"));
        await first.restart("SIGKILL");
        await expect((await promptOn(first))("Loop")).rejects.toMatchObject(refusal("budget_exceeded"));
        expect(model.requests).toHaveLength(3);
      },
    );
  });

  test("a spent budget survives a restart on SQLite, and `migrate`", async () => {
    const config = {
      auth: auth({ tokens: 3e9, per: "month" }),
      prices: { small: { input: 0.1, output: 1 } },
    };
    const gateway = await serve(config);
    const usage = { inputTokens: 3e9, outputTokens: 7 };
    await (await promptOn(gateway))(script(["result", { stopReason: "end_turn", usage }]));
    const paths = [
      "/v2/budgets",
      "/v2/usage?groupBy=",
      "/v2/usage?groupBy=user,agent,model,session,day&agent=scripted",
    ];
    const reports = () => Promise.all(paths.map((path) => get(gateway, path)));
    const before = await reports();
    expect(before[1].rows).toEqual([{ requests: 1, ...usage, cachedTokens: 0, usd: 300.000007 }]);
    await gateway.restart("SIGKILL");
    expect(await reports()).toEqual(before);

    await gateway.stop();
    gateway.configure({ ...config, database: await postgres.createDatabase() });
    expect(await runCli(["migrate"], gateway.folder)).toMatchObject({ exitCode: 0 });
    await gateway.start();
    expect(await reports()).toEqual(before);
    await expect((await promptOn(gateway))("more")).rejects.toMatchObject(refusal("budget_exceeded"));
  });
});
