import { randomBytes } from "node:crypto";
import { crc32, deflateSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { counted, refusal } from "../support/clients/client.ts";
import { check } from "../support/clients/command.ts";
import { until } from "../support/gateway.ts";
import { realAgents } from "../support/programs.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { startModel } from "../support/servers/model.ts";
import { totalOf } from "../support/usage-rows.ts";

const token = "token-of-the-owner";

async function rowsOf(gateway, groupBy) {
  return (await (await gateway.fetch(`/v2/usage?groupBy=${groupBy}`, { token })).json()).rows;
}

function withBudget(budget) {
  return {
    auth: {
      tokens: [
        { name: "owner", token, budget },
        { name: "stranger", token: "stranger" },
      ],
    },
  };
}

describe.each(["gemini", "claude", "codex"])("%s", (agent) => {
  const tokens = { input: 5000, cached: 3000, output: 300, reasoning: 120 };
  const step = (index) => ({ ...runCommand[agent](`touch step-${index}`), tokens });

  describeUnderEachSandbox((sandbox) => {
    test("its usage equals what the stub served, and a cancelled call counts too", async () => {
      const { model, gateway, client, sessionId, prompt } = await realSession(agent, { sandbox });
      model.answer(step(0), { text: ["Made."], tokens: { ...tokens, input: 7000 } });
      const { usage } = (await prompt("Make a file"))._meta["acp-gateway"];
      // An agent's calls of its own, such as for a title, may come after the turn.
      expect(usage).toMatchObject({ cachedTokens: 6000, inputTokens: 12_000 + 10 * (usage.requests - 2) });
      const [before] = await until(async () => {
        const rows = await rowsOf(gateway, "agent,session");
        expect(rows).toMatchObject([{ agent, session: sessionId, ...totalOf(model.served) }]);
        return rows;
      });
      expect(before).not.toHaveProperty("unpricedRequests");
      expect(before.usd).toBeGreaterThan(0.01);

      model.answer({ text: [counted(400, 5)], tokens, hang: true });
      const turn = prompt("Go on");
      await until(() => expect(client.text(sessionId)).toContain("  10,"));
      await client.acp.cancel({ sessionId });
      const cut = (await turn)._meta["acp-gateway"].usage;
      expect(cut.outputTokens).toBeGreaterThanOrEqual(500);
      expect(cut.inputTokens).toBeGreaterThanOrEqual(2000);
    });

    test("a budget ends its looping turn, and the session goes on once the budget is raised", async () => {
      const { model, gateway, prompt } = await realSession(agent, {
        sandbox,
        ...withBudget({ tokens: 15_000, per: "month" }),
      });
      model.answer(...Array.from({ length: 4 }, (_, index) => step(index)));
      await expect(prompt("Loop")).rejects.toMatchObject(refusal("budget_exceeded"));
      await expect(prompt("Again")).rejects.toMatchObject(refusal("budget_exceeded"));
      expect(model.requests).toHaveLength(3);
      await until(async () => expect(await rowsOf(gateway, "")).toMatchObject([totalOf(model.served)]));

      await gateway.reload({
        sandbox,
        agents: { [agent]: realAgents(model)[agent] },
        ...withBudget({ tokens: 1e6, per: "month" }),
      });
      expect(await prompt("Go on")).toMatchObject({
        stopReason: "end_turn",
        text: expect.stringContaining("Done."),
      });
    });
  });

  test("with no proxy, what it reports is counted", async () => {
    // The agent then calls the stub itself, and that is not a public host.
    const policy = { rules: [{ host: "127.0.0.1:*", action: "allow" }] };
    const { model, gateway, prompt } = await realSession(agent, { keys: { modelApi: "off" }, policy });
    model.answer(step(0), { text: ["Made."], tokens }, { text: ["Again."], tokens });
    await prompt("Make a file");
    await prompt("Once more");
    // Only Claude also reports the calls that it makes for itself.
    const turns = model.served.filter(({ input }) => input === tokens.input);
    const rows = await rowsOf(gateway, "model");
    expect(rows).toMatchObject([{ model: turns[0].model, cachedTokens: 9000, requests: 2 }]);
    const most = totalOf(agent === "claude" ? model.served : turns);
    for (const kind of ["inputTokens", "outputTokens"]) {
      expect(rows[0][kind]).toBeGreaterThanOrEqual(totalOf(turns)[kind]);
      expect(rows[0][kind]).toBeLessThanOrEqual(most[kind]);
    }
  });
});

test("a model with no price never reaches the provider under a budget in dollars", async () => {
  const codexSettings = { model: "gpt-99" };
  const { model, prompt } = await realSession("codex", {
    codexSettings,
    ...withBudget({ usd: 5, per: "day" }),
  });
  await expect(prompt("Hello")).rejects.toMatchObject({
    data: { code: "model_not_priced", model: "gpt-99" },
  });
  expect(model.requests).toEqual([]);
});

test("cancelling a Codex turn that holds a 2 MB image costs cents", async () => {
  const { model, client, sessionId } = await realSession("codex", withBudget({ usd: 5, per: "day" }));
  model.answer({ text: ["Looking"], hang: true });
  const image = { type: "image", mimeType: "image/png", data: noisePng(820).toString("base64") };
  const turn = client.acp.prompt({ sessionId, prompt: [{ type: "text", text: "See" }, image] });
  await until(() => expect(client.text(sessionId)).toContain("Looking"));
  await client.acp.cancel({ sessionId });
  expect(model.requests[0].length).toBeGreaterThan(2e6);
  const { usd } = (await turn)._meta["acp-gateway"].usage;
  expect(usd).toBeGreaterThan(0.01);
  expect(usd).toBeLessThan(0.06);
});

test("check finds a price for every model that the agents offer, and names one that has none", async () => {
  const model = await startModel();
  const { codex, claude, gemini } = realAgents(model);
  const agents = {
    codex,
    claude,
    gemini: { ...gemini, defaultModel: undefined },
    newer: realAgents(model, { model: "gpt-99" }).codex,
  };
  const { stdout, exitCode } = await check({
    agents,
    sandbox: "auto",
    ...withBudget({ usd: 5, per: "day" }),
  });
  expect(stdout.split("\n").filter((line) => line.includes("no price"))).toEqual([
    expect.stringMatching(/^newer: Its model "gpt-99" has no price.*"gpt-99": \{ like: … \}/),
  ]);
  expect(exitCode).toBe(1);
  expect(model.served).toEqual([]);
});

/** A square of random pixels, which no encoder can shrink. */
function noisePng(side) {
  const number = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (type, ...data) => {
    const body = Buffer.concat([Buffer.from(type), ...data]);
    return [number(body.length - 4), body, number(crc32(body))];
  };
  const rows = Array.from({ length: side }, () => [Buffer.of(0), randomBytes(side * 3)]).flat();
  return Buffer.concat([
    Buffer.from("89504e470d0a1a0a", "hex"),
    ...chunk("IHDR", number(side), number(side), Buffer.of(8, 2, 0, 0, 0)),
    ...chunk("IDAT", deflateSync(Buffer.concat(rows))),
    ...chunk("IEND"),
  ]);
}
