import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { choose, connect } from "../support/clients/client.ts";
import { folderWith } from "../support/folder.ts";
import { serve, until } from "../support/gateway.ts";
import { MODEL_KEY, ownSettings, PROGRAMS_PATH, realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { startModel } from "../support/servers/model.ts";

const AGENTS = ["gemini", "claude", "codex"];
const tokenOf = (name) => `token-of-the-${name}`;

/** A gateway with the operator's key in its own environment, as the README has it. */
async function start(model, agents, { users = ["owner", "stranger"], files = {}, env = {}, ...config } = {}) {
  const keys = { GEMINI_API_KEY: MODEL_KEY, ANTHROPIC_API_KEY: MODEL_KEY, OPENAI_API_KEY: MODEL_KEY };
  const urls = { GOOGLE_GEMINI_BASE_URL: model.url, ANTHROPIC_BASE_URL: model.url };
  const auth = { tokens: users.map((name) => ({ name, token: tokenOf(name), admin: true })) };
  const gateway = await serve(
    { sandbox: "auto", logLevel: "debug", auth, agents, ...config },
    { folder: folderWith(files), env: { PATH: PROGRAMS_PATH, ...keys, ...urls, ...env } },
  );
  gateway.token = tokenOf("owner");
  const handlers = { requestPermission: choose("allow_once") };
  const open = async (agent) => {
    const client = await connect(gateway, { agent, handlers });
    const sessionId = await client.newSession();
    return { client, sessionId, prompt: (text) => client.prompt(sessionId, text) };
  };
  return { gateway, open };
}

function withoutKey(agent, model, more = {}) {
  const { env: _env, ...settings } = realAgents(model)[agent];
  return { [agent]: { ...settings, ...more } };
}

/** Also the calls for titles and the like, which an agent may route by other settings. */
function expectOnlyRealKey({ received }, key = MODEL_KEY) {
  const given = received.map(
    ({ headers }) => headers["x-goog-api-key"] ?? headers["x-api-key"] ?? headers.authorization,
  );
  expect(new Set(given.map((value) => value?.replace("Bearer ", "")))).toEqual(new Set([key]));
}

/** Has the agent copy what it can read of the places where this test's key is, or could be. */
async function collect(agent, sandbox) {
  const model = await startModel();
  const script = (gateway) => `exec > found.bin 2> /dev/null
    env; cat /proc/${gateway.pid}/environ /proc/${gateway.pid}/cmdline
    pid=$$
    while [ "$pid" -gt 0 ] && [ "$pid" != ${gateway.pid} ]; do
      cat /proc/$pid/environ /proc/$pid/cmdline
      pid=$(sed -n 's/^PPid:\\s*//p' /proc/$pid/status)
    done
    grep -rahF ${MODEL_KEY.slice(0, -1)} "$HOME" "$TMPDIR" ${gateway.dataDir} ${gateway.configFile}; true`;
  const { gateway, open } = await start(model, withoutKey(agent, model, { trace: true }), { sandbox });
  const { client, sessionId, prompt } = await open(agent);
  const workspace = `${gateway.folder}/workspaces/owner`;
  writeFileSync(`${workspace}/collect.sh`, script(gateway));
  model.answer(runCommand[agent]("sh collect.sh"));
  expect(await prompt("Look around")).toMatchObject({ stopReason: "end_turn" });
  expectOnlyRealKey(model);

  const trace = await (await gateway.fetch(`/v2/sessions/${sessionId}/trace`)).text();
  expect(trace).toContain("collect.sh");
  expect([trace, gateway.stderr, JSON.stringify(client.inbound)].join()).not.toContain(MODEL_KEY);
  return readFileSync(`${workspace}/found.bin`, "latin1");
}

describeUnderEachSandbox((sandbox) => {
  test.each(AGENTS)(
    "the key is in nothing that %s or its user can read, and the upstream gets it",
    async (agent) => {
      const found = await collect(agent, sandbox);
      expect(found).toMatch(/_API_KEY=acp-gateway-/);
      expect(found).not.toContain(MODEL_KEY);
    },
  );
});

test("with the sandbox off, the same command finds the key in the gateway's own process", async () => {
  expect(await collect("claude", "off")).toContain(`ANTHROPIC_API_KEY=${MODEL_KEY}`);
});

test("a lone user's Codex saves no stand-in, and calls the base URL of their own settings", async () => {
  const model = await startModel();
  const settings = { openai_base_url: `${model.url}/v1`, features: { plugins: false, apps: false } };
  const files = ownSettings({ home: { files: { ".codex/config.toml": settings } } });
  const { gateway, open } = await start(model, { codex: { pool: { warm: 0 } } }, { users: ["owner"], files });
  expect(await (await open("codex")).prompt("Hello")).toMatchObject({ text: "Done." });
  expect(existsSync(`${gateway.folder}/home/.codex/auth.json`)).toBe(false);
  expectOnlyRealKey(model);
});

test("a lone user's saved Codex login still wins over a key in the environment", async () => {
  const model = await startModel();
  const agents = withoutKey("codex", model);
  const files = {
    ...ownSettings(agents.codex),
    "home/.codex/auth.json": '{"OPENAI_API_KEY": "own-model-key"}',
  };
  const { open } = await start(model, agents, { users: ["owner"], files });
  await (await open("codex")).prompt("Hello");
  expectOnlyRealKey(model, "own-model-key");
});

test("with no base URL of its own, Gemini calls modelApi, also from the worker that restores a session", async () => {
  const model = await startModel();
  const modelApi = { format: "gemini", url: model.url, key: "configured-key" };
  const { gateway, open } = await start(model, withoutKey("gemini", model, { modelApi }), {
    users: ["owner"],
    files: { "home/.gemini/settings.json": '{ "privacy": { "usageStatisticsEnabled": false } }' },
    env: { GOOGLE_GEMINI_BASE_URL: "" },
  });
  const { sessionId, prompt } = await open("gemini");
  await prompt("The password is heron");
  await gateway.restart();
  await (await connect(gateway)).prompt(sessionId, "What is it?");
  expect(model.requests.at(-1)).toContain('"text":"Done."');
  expectOnlyRealKey(model, "configured-key");
});

test("a base URL in Claude's home.files becomes the upstream, whatever HTTP proxy is set", async () => {
  const [model, elsewhere] = [await startModel(), await startModel()];
  const files = { ".claude/settings.json": { env: { ANTHROPIC_BASE_URL: `${model.url}/team` } } };
  const env = { HTTP_PROXY: elsewhere.url, HTTPS_PROXY: elsewhere.url };
  const { open } = await start(elsewhere, withoutKey("claude", model, { home: { files }, env }));
  await (await open("claude")).prompt("Hello");
  expect(model.callers).toEqual([{ key: MODEL_KEY, path: expect.stringMatching(/^\/team\/v1\/messages/) }]);
  expect(elsewhere.received).toEqual([]);
});

test.each(AGENTS)("%s ends its turn on the upstream's error, and a cancel ends its call", async (agent) => {
  const model = await startModel();
  const { open } = await start(model, withoutKey(agent, model));
  const { client, sessionId, prompt } = await open(agent);
  model.answer({ text: ["Half"], hang: true });
  const turn = prompt("Go on for ever");
  await until(() => expect(model.requests).toHaveLength(1));
  await client.acp.cancel({ sessionId });
  expect(await turn).toMatchObject({ stopReason: "cancelled" });
  await until(() => expect(model.received.filter(({ isOpen }) => isOpen)).toEqual([]));

  // An agent may try again with fewer features.
  model.answer(...Array(10).fill({ error: { status: 400, message: `The key ${MODEL_KEY} has lapsed.` } }));
  const ending = await prompt("Again").catch(({ message, data }) => ({ message, data }));
  expect(JSON.stringify([ending, client.inbound])).toContain("The key [removed] has lapsed.");
});
