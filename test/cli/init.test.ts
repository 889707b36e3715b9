// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs use the same notation
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { folderWith } from "../support/folder.ts";

function init(files, ...args) {
  const cwd = folderWith(files);
  const command = [resolve("dist/cli/main.js"), "init", ...args];
  const result = spawnSync(process.execPath, command, { cwd, env: { PATH: cwd }, encoding: "utf8" });
  const file = join(cwd, "gateway.yaml");
  return { ...result, file, load: (env = {}) => loadConfig({ file, env }) };
}

const POLICY = ["--policy={home}/ask-gateway.toml", "--policy=~/.gemini/policies"];

const convert = (settings) => init({ "settings.json": settings }, "--from", "settings.json");

test("init writes a private config that loads, also with its examples switched on", () => {
  const { status, file, load } = init({});
  expect(status).toBe(0);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect([...load().agents.keys()]).toEqual(["mock"]);
  // Its PATH has no sandbox.
  expect(load().policy.network).toBe("open");

  writeFileSync(file, readFileSync(file, "utf8").replace(/# (?=\s*(?:[a-z]+:|- ))/g, ""));
  const config = load({ OPS_TOKEN: "secret", CI_TOKEN: "other" });
  expect([...config.agents.keys()]).toEqual([
    "mock",
    "claude",
    "codex",
    "copilot",
    "gemini",
    "opencode",
    "qwen",
    "mine",
  ]);
  expect(config).toMatchObject({
    auth: { tokens: [{ token: "secret" }, { budget: { usd: 50, per: "week" } }] },
    policy: { network: "ask", rules: [{ action: "allow" }, { host: "*.packages.example.com" }] },
  });
});

test("init never overwrites a file", () => {
  const { status, stderr, file } = init({ "gateway.yaml": "port: 1" });
  expect([status, readFileSync(file, "utf8")]).toEqual([1, "port: 1"]);
  expect(stderr).toContain("gateway.yaml exists already");
});

test("Zed's settings convert, with comments, and what is left out is listed", () => {
  const { stdout, load } = convert(`\uFEFF// Zed settings\r
{
  "theme": "One Dark", /* a comment */
  "agent_servers": {
    "claude-acp": { "type": "registry", "default_mode": "bypassPermissions", "favorite_models": ["a"] },
    "codex-acp": { "type": "registry", "default_config_options": { "model": "large", "effort": "high" } },
    "Gemini CLI": { "type": "custom", "command": "npx", "args": ["@google/gemini-cli@latest", "--acp"] },
    "My Agent": { "command": "/opt/a", "args": ["-m", "gemini-2.5-pro"], "env": { "A": "http://a/\${b}", "B": "1.10" } },
    "my agent": { "command": "b", "default_model": null },
    "unheard-of": { "type": "registry" },
  },
}`);
  const agents = Object.fromEntries(load().agents);
  expect(agents).toMatchObject({
    "claude-acp": { preset: "claude", defaultMode: "default" },
    "codex-acp": { preset: "codex", defaultModel: "large" },
    "gemini-cli": {
      preset: "gemini",
      command: "npx",
      args: ["@google/gemini-cli@latest", "--acp", ...POLICY],
    },
    "my-agent": { command: "/opt/a", env: { A: "http://a/${b}", B: "1.10" }, unsafeModes: [] },
    "my-agent-2": { command: "b" },
  });
  for (const key of ["theme", "favorite_models", "bypassPermissions", "effort", "unheard-of"]) {
    expect(stdout).toContain(key);
  }
});

test("an import keeps its preset's arguments, and names each agent that is less protected", () => {
  const agent_servers = {
    old: { command: "gemini", args: ["--experimental-acp"] },
    script: { command: "node", args: ["/lib/node_modules/@google/gemini-cli/dist/index.js", "--acp"] },
    trusting: { command: "gemini", args: ["--acp"], env: { GEMINI_CLI_TRUST_WORKSPACE: "true" } },
    profile: { command: "codex-acp", default_mode: "permission-profile:all" },
    other: { command: "other", args: ["-m", "google/gemini"] },
  };
  const { stdout, load } = convert(JSON.stringify({ agent_servers }));
  expect(Object.fromEntries(load().agents)).toMatchObject({
    old: { args: ["--experimental-acp", ...POLICY] },
    script: { preset: "gemini", args: [...agent_servers.script.args, ...POLICY] },
    profile: { defaultMode: "read-only" },
  });
  expect(stdout.match(/^WARNING.*/gm)).toEqual([
    expect.stringMatching(/agents\.trusting .*env\.GEMINI_CLI_TRUST_WORKSPACE is changed/),
    expect.stringContaining("No preset protects other."),
  ]);
});

test("pi's config converts, with its default agent and timeouts", () => {
  const { stdout, load } = convert(
    JSON.stringify({
      agent_servers: {
        other: { command: "other", cwd: "/srv" },
        Gemini: { command: "gemini", args: ["--acp"], default_model: "gemini-2.5-pro" },
      },
      defaultAgent: "Gemini",
      staleTimeoutMs: 600_000,
      stallTimeoutMs: 90_500,
      healthCheckIntervalMs: 0,
      circuitBreakerMaxFailures: 5,
      circuitBreakerResetMs: "10000",
      logsDir: "/var/log",
    }),
  );
  const config = load();
  expect(config).toMatchObject({
    defaultAgent: "gemini",
    timeouts: { stale: 600_000, stall: 90_500, sweep: 30_000 },
    breaker: { failures: 5, reset: 10_000 },
  });
  expect(config.agents.get("gemini")).toMatchObject({ preset: "gemini", defaultModel: "gemini-2.5-pro" });
  expect(config.agents.get("other").cwd).toBe("/srv");
  expect(stdout).toContain("Left out:\n  healthCheckIntervalMs\n  logsDir\n");
});

test.each([
  ['{\n"agent_servers": {\n"a" {}}}', "settings.json:3: Not valid JSON"],
  ['{"theme": "x"}', 'No agent under "agent_servers"'],
  ['{"agent_servers": {"a": {"command": ["x"]}}}', "agents.a.command: Write text here"],
  ['{"agent_servers": {"a": {"command": "x", "args": "--acp"}}}', "agents.a.args: Write a list"],
])("%j is refused, and nothing is written", (settings, message) => {
  const { status, stderr, file } = convert(settings);
  expect(stderr).toContain(message);
  expect([status, existsSync(file)]).toEqual([1, false]);
});
