import { writeFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { modelRoutesOf } from "../../src/launch/model-keys/model-routes.ts";
import { describeKeys } from "../../src/launch/model-keys/report.ts";
import { parseSettings } from "../../src/launch/model-keys/settings.ts";
import { withStandIns } from "../../src/launch/model-keys/stand-ins.ts";
import { variablesOf } from "../../src/launch/variables.ts";
import { check } from "../support/clients/command.ts";
import { folderWith } from "../support/folder.ts";
import { scripted } from "../support/gateway.ts";

const LISTENER = "http://127.0.0.1:1";
const OWN = "https://llm.example.com/v1";

/** What a preset makes of the operator's settings. With `home`, for a lone user who has those files. */
function plan(preset, keys, home) {
  onTestFinished(() => vi.unstubAllEnvs());
  for (const name of Object.keys(process.env)) {
    if (/^(ANTHROPIC|CLAUDE|GEMINI|GOOGLE|OPENAI|CODEX)_|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  if (home) vi.stubEnv("HOME", folderWith(home));
  const config = configFrom({ agents: { it: { preset, ...keys } } });
  const agent = config.agents.get("it");
  const user = { name: "ann", lone: Boolean(home) };
  const routes = () => modelRoutesOf(agent, user, config);
  const given = { env: variablesOf(agent, { HOME: "/managed" }), files: agent.home.files };
  return {
    ...withStandIns(given, { port: 1, key: "stand-in", modelRoutes: routes() }),
    upstreams: () => routes().map(({ key, url }) => `${key} ${url.href}`),
    lines: (isConfined = true) => describeKeys(agent, user, config, isConfined),
  };
}

const codexFile = (settings) => ({ home: { files: { ".codex/config.toml": settings } } });
const provider = (more) => ({ model_provider: "own", model_providers: { own: { base_url: OWN, ...more } } });

test("each key goes to its own upstream, and Gemini signs in as it would with the real one", () => {
  const { env, upstreams } = plan("gemini", {
    env: { GEMINI_API_KEY: "first-key\n", GOOGLE_API_KEY: "second-key", GOOGLE_CLOUD_LOCATION: "eu" },
  });
  expect(upstreams()).toEqual([
    "first-key https://generativelanguage.googleapis.com/",
    "second-key https://aiplatform.eu.rep.googleapis.com/",
  ]);
  expect(env).toMatchObject({
    GEMINI_API_KEY: "stand-in-0",
    GOOGLE_API_KEY: "stand-in-1",
    GOOGLE_GEMINI_BASE_URL: LISTENER,
    GEMINI_CLI_AUTH_OVERRIDE: "gemini-api-key",
  });
});

test.each([
  [{}, "https://api.openai.com/v1", { openai_base_url: LISTENER }],
  [`\ufeffopenai_base_url = "${OWN}"\r\n`, OWN, { openai_base_url: LISTENER }],
  [provider({ env_key: "OPENAI_API_KEY" }), OWN, { model_providers: { own: { base_url: LISTENER } } }],
  [provider({ env_key: "ANOTHER_KEY" }), "https://api.openai.com/v1", { openai_base_url: LISTENER }],
])("Codex with the settings %j has the upstream %s", (settings, upstream, overlay) => {
  const own = { OPENAI_API_KEY: "the-key", CODEX_CONFIG: '{"model": "m"}' };
  const { env, upstreams } = plan("codex", { env: own, ...codexFile(settings) });
  expect(upstreams()).toEqual([`the-key ${upstream}`]);
  expect(JSON.parse(env.CODEX_CONFIG)).toEqual({ model: "m", ...overlay });
});

test.each([
  ["config.toml", "port = 1\r\n"],
  ["settings.json", '{"port": 1}'],
  ["settings.jsonc", '// Mine\r\n{"port": 1}'],
])("an agent's %s is read past a byte order mark", (file, text) => {
  expect(parseSettings(file, `\ufeff${text}`)).toEqual({ port: 1 });
});

test("a lone user's agent cannot send the key elsewhere by rewriting its settings", () => {
  const home = { ".codex/config.toml": `openai_base_url = "${OWN}"` };
  const { upstreams } = plan("codex", { env: { OPENAI_API_KEY: "the-key" } }, home);
  writeFileSync(`${process.env.HOME}/.codex/config.toml`, 'openai_base_url = "https://elsewhere.test"');
  expect(upstreams()).toEqual([`the-key ${OWN}`]);
});

test("modelApi on a preset takes the place of its keys, and off passes them as they are", () => {
  const modelApi = { format: "anthropic", url: OWN, key: "the-key" };
  const on = plan("claude", { modelApi, env: { NO_PROXY: "inside.test", HTTPS_PROXY: "http://proxy.test" } });
  expect(on.upstreams()).toEqual([`the-key ${OWN}`]);
  expect(on.env).toMatchObject({
    ANTHROPIC_API_KEY: "stand-in-0",
    ANTHROPIC_BASE_URL: LISTENER,
    no_proxy: "inside.test,127.0.0.1",
  });
  const off = plan("claude", { modelApi: "off", env: { ANTHROPIC_API_KEY: "the-key" } });
  expect(off.env.ANTHROPIC_API_KEY).toBe("the-key");
  expect(off.lines()).toEqual(["ANTHROPIC_API_KEY is NOT kept out: modelApi is off"]);
});

test("the operator is told of each key that a worker can still get", () => {
  const env = { ANTHROPIC_API_KEY: "the-key" };
  expect(plan("claude", { env }).lines(false)[0]).toContain("with no sandbox it can read");
  expect(plan("claude", { env: { ...env, COPY: "the-key", CLAUDE_CODE_OAUTH_TOKEN: "t" } }).lines()).toEqual([
    "ANTHROPIC_API_KEY is NOT kept out, since COPY holds it too; the gateway calls api.anthropic.com",
    "CLAUDE_CODE_OAUTH_TOKEN is NOT kept out: the gateway cannot make calls with such a login",
  ]);
  const home = { ".claude/settings.json": JSON.stringify({ env: { ANTHROPIC_BASE_URL: OWN } }) };
  expect(plan("claude", { env }, home).lines()[0]).toMatch(/NOT kept out: ~\/.claude\/settings.json names/);
  expect(() => plan("claude", { env: { ...env, ANTHROPIC_BASE_URL: "localhost:4000" } })).toThrow(
    "ANTHROPIC_BASE_URL is not a base URL",
  );
});

test("check says for each agent whether its key is kept out", async () => {
  const modelApi = { format: "openai", url: "http://127.0.0.1:1", key: "the-key" };
  const agents = {
    proxied: scripted({ modelApi, env: { URL: "{modelUrl}", KEY: "{modelKey}" } }),
    plain: scripted({ credentials: ["KEY"], env: { KEY: "the-key" } }),
  };
  const { stdout } = await check({ agents, sandbox: "auto" });
  expect(stdout).toMatch(/^ {2}proxied: modelApi.key is (kept out|not given).*calls 127.0.0.1:1$/m);
  expect(stdout).toContain("  plain: KEY is NOT kept out: the agent has no modelApi");
  expect(stdout).not.toContain("the-key");
});

const api = { format: "openai", url: OWN, key: "the-key" };
const told = { URL: "{modelUrl}", KEY: "{modelKey}" };

test.each([
  [{ modelApi: api }, /modelApi.*Give the agent "\{modelUrl\}"/],
  [{ env: told }, /env.*need modelApi/],
  [{ modelApi: api, env: told, args: ["{modelKey}"] }, /args.*Other users can read/],
  [{ modelApi: api, env: told, home: { files: { a: "{modelUrl}" } } }, /home.*under env/],
  [{ modelApi: "on" }, /modelApi.*Write off, or a section/],
  [{ modelApi: { ...api, format: "openia" }, env: told }, /modelApi\.format.*openai/],
  [{ modelApi: { ...api, url: "llm.example.com" }, env: told }, /modelApi\.url.*whole URL/],
  [{ modelApi: { ...api, key: " " }, env: told }, /modelApi\.key.*no value/],
  [{ modelApi: { ...api, keys: "the-key" }, env: told }, /modelApi\.keys.*Unknown key.*key/],
])("the config %j is refused with its fix", (keys, message) => {
  expect(() => configFrom({ agents: { mine: { command: "mine", ...keys } } })).toThrow(message);
});

test.each([
  ["https://dashscope-intl.aliyuncs.com/compatible-mode/v1", LISTENER],
  ["https://coding.dashscope.aliyuncs.com/v1", LISTENER],
  [OWN, undefined],
])("for the upstream %s, Qwen Code's DashScope proxy is %s", (OPENAI_BASE_URL, proxy) => {
  const { env } = plan("qwen", { env: { OPENAI_API_KEY: "the-key", OPENAI_BASE_URL } });
  expect(env.DASHSCOPE_PROXY_BASE_URL).toBe(proxy);
});
