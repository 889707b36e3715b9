// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs use the same notation
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../src/config/load.ts";
import { folderWith } from "./support/folder.ts";

function init(files, ...args) {
  const cwd = folderWith(files);
  const command = [resolve("dist/cli/main.js"), "init", ...args];
  const result = spawnSync(process.execPath, command, { cwd, env: { PATH: cwd }, encoding: "utf8" });
  const file = join(cwd, "gateway.yaml");
  return { ...result, file, load: (env = {}) => loadConfig({ file, env }) };
}

const convert = (settings) => init({ "settings.json": settings }, "--from", "settings.json");

test("init writes a private config that loads, also with its examples switched on", () => {
  const { status, file, load } = init({});
  expect(status).toBe(0);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect([...load().agents.keys()]).toEqual(["mock"]);

  writeFileSync(file, readFileSync(file, "utf8").replace(/# (?=\s*(?:[a-z]+:|- ))/g, ""));
  const config = load({ OPS_TOKEN: "secret" });
  expect([...config.agents.keys()]).toEqual(["mock", "claude", "codex", "gemini", "mine"]);
  expect(config).toMatchObject({
    auth: { tokens: [{ token: "secret" }] },
    policy: { rules: [{ action: "allow" }] },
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
    "gemini-cli": { preset: "gemini", command: "npx", args: ["@google/gemini-cli@latest", "--acp"] },
    "my-agent": { command: "/opt/a", env: { A: "http://a/${b}", B: "1.10" }, unsafeModes: [] },
    "my-agent-2": { command: "b" },
  });
  for (const key of ["theme", "favorite_models", "bypassPermissions", "effort", "unheard-of"]) {
    expect(stdout).toContain(key);
  }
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
