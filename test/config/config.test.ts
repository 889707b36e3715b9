// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs use the same notation
import { chmodSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { ConfigError } from "../../src/config/error.ts";
import { configFrom, loadConfig } from "../../src/config/load.ts";
import { presetNames } from "../../src/config/presets.ts";
import { missingProtections } from "../../src/config/protections.ts";
import { configSchema } from "../../src/config/schema.ts";
import { runCommand } from "../support/clients/command.ts";
import { folderWith } from "../support/folder.ts";

function load(text, env = {}, flags = {}) {
  const file = join(folderWith({ "gateway.yaml": text }), "gateway.yaml");
  return loadConfig({ file, env: { PATH: "/nowhere", ...env }, ...flags });
}

function errorOf(...args) {
  try {
    load(...args);
  } catch (error) {
    expect(error).toBeInstanceOf(ConfigError);
    return error.message.replace(/^\S*\/gateway.yaml/gm, "gateway.yaml");
  }
  throw new Error("The config was accepted");
}

const twoUsers = "auth: { tokens: [{ name: ops, token: a }, { name: ci, token: b }] }";

describe("defaults", () => {
  test.each([
    "",
    "# nothing yet\n",
    "---\n",
    "{}",
    "agents:\nauth:\n  tokens:\npolicy:\n  rules:\ntimeouts:\n",
  ])("%j serves the mock on loopback in the current folder", (text) => {
    const config = load(text);
    expect(config).toMatchObject({
      host: "127.0.0.1",
      port: 2468,
      defaultAgent: "mock",
      workspace: resolve(),
    });
    expect([...config.agents.keys()]).toEqual(["mock"]);
  });

  test("an installed preset is served, and is the default before the mock", () => {
    const PATH = folderWith({ gemini: "#!/bin/sh\n", "codex-acp": "not executable" });
    chmodSync(join(PATH, "gemini"), 0o755);
    const config = load("", { PATH });
    expect([...config.agents.keys()]).toEqual(["gemini", "mock"]);
    expect(config.defaultAgent).toBe("gemini");
  });

  test("the first listed agent is the default", () => {
    expect(load("agents: { mock: , gemini: }").defaultAgent).toBe("mock");
  });

  test("several users get a workspace each, and one user with two tokens does not", () => {
    const each = resolve("workspaces/{user}");
    expect(load(twoUsers).workspace).toBe(each);
    expect(load("auth: { oidc: { issuer: 'https://example.com', audience: a } }").workspace).toBe(each);
    expect(load(twoUsers.replace("ci", "ops")).workspace).toBe(resolve());
  });

  test("the example loads", () => {
    const config = loadConfig({ file: "gateway.example.yaml", env: { OPS_TOKEN: "a", CI_TOKEN: "b" } });
    expect(config).toMatchObject({ file: resolve("gateway.example.yaml"), timeouts: { ask: 600_000 } });
  });

  test("the docs name every key", () => {
    const docs = readFileSync("docs/configuration.md", "utf8");
    const keys = Object.entries(configSchema.shape).flatMap(([key, schema]) =>
      ["cors", "timeouts", "breaker"].includes(key)
        ? Object.keys(schema.unwrap().shape).map((k) => `${key}.${k}`)
        : key,
    );
    expect(keys.filter((key) => !docs.includes(`| \`${key}\` `))).toEqual([]);
  });
});

describe("flags and variables", () => {
  test("flags win over variables, which win over the file", () => {
    const env = { ACP_GATEWAY_PORT: "2", ACP_GATEWAY_LOG_LEVEL: "" };
    expect(load("port: 1\nlogLevel: warn", env)).toMatchObject({ port: 2, logLevel: "warn" });
    expect(load("port: ${UNSET}", env, { port: "0" }).port).toBe(0);
  });

  test("ACP_GATEWAY_CONFIG names the file", () => {
    const file = join(folderWith({ "other.yml": "port: 7" }), "other.yml");
    expect(loadConfig({ env: { ACP_GATEWAY_CONFIG: file } })).toMatchObject({ port: 7, file });
    expect(() => loadConfig({ file: "missing.yaml" })).toThrow("missing.yaml: There is no such file");
  });

  test("a bad flag or variable is named", () => {
    expect(errorOf("", { ACP_GATEWAY_SANDBOX: "landlok" }, { port: "http" }).split("\n")).toEqual([
      "--port: port: Write a number here.",
      'ACP_GATEWAY_SANDBOX: sandbox: Not one of this key\'s values. Did you mean "landlock"?',
    ]);
  });

  test("ACP_GATEWAY_TOKEN is the local admin, and never raises a user of the file", () => {
    const { tokens } = load("", { ACP_GATEWAY_TOKEN: "a${b}\n" }).auth;
    expect(tokens).toEqual([{ name: "local", token: "a${b}", admin: true }]);
    expect(load(twoUsers, { ACP_GATEWAY_TOKEN: "b" }).auth.tokens.map((user) => user.admin)).toEqual([
      false,
      false,
    ]);
  });

  test("variables give text, numbers and booleans, and are never read as YAML or again", () => {
    const config = load(
      `port: \${PORT}
agents:
  a:
    command: x
    trace: \${TRACE}
    args: ["\${ODD}", "\${UNSET:-b c}", "\${EMPTY:-d}", "\${EMPTY}", "$\${HOME}", "$5 $$"]`,
      { PORT: "81", TRACE: "false", ODD: "a: [#\n${PORT} $&", EMPTY: "" },
    );
    expect(config.port).toBe(81);
    expect(config.agents.get("a")).toMatchObject({
      trace: false,
      args: ["a: [#\n${PORT} $&", "b c", "d", "", "${HOME}", "$5 $$"],
    });
  });

  test("variables work in presets", () => {
    const { args } = load("agents: { gemini: }", { GEMINI_ACP_FLAG: "--experimental-acp" }).agents.get(
      "gemini",
    );
    expect(args).toContain("--experimental-acp");
  });
});

describe("presets and paths", () => {
  test("sections merge, lists replace, and the lists that keep an agent safe add up", () => {
    const { agents } = load(`agents:
  gemini:
    env:
    unsafeModes:
  mine: { preset: gemini, args: [-x], env: { A: b }, unsafeModes: [wild, yolo], home: { remove: [a] } }
  claude: { command: other }`);
    const preset = agents.get("gemini");
    expect(preset).toMatchObject({ preset: "gemini", command: "gemini", unsafeModes: ["yolo", "autoEdit"] });
    expect(agents.get("mine")).toMatchObject({
      args: ["-x"],
      env: { ...preset.env, A: "b" },
      unsafeModes: ["wild", ...preset.unsafeModes],
      home: { remove: ["a", ...preset.home.remove] },
    });
    expect(agents.get("claude").unsafeModes).toEqual([]);
  });

  test("paths start at the file's folder, and placeholders are left for launch", () => {
    const config = load(
      `workspace: "{user}"
auth: { tokens: [{ name: ci, token: a, workspace: ~/ci }] }
agents:
  a: { command: bin/a, cwd: ., args: [./b], sandbox: { read: [../r, "{package}/x"], write: ["{home}"] } }
  b: { command: b }`,
      { ACP_GATEWAY_DATA_DIR: "data" },
    );
    const folder = dirname(config.file);
    expect(config).toMatchObject({ workspace: join(folder, "{user}"), dataDir: resolve("data") });
    expect(config.auth.tokens[0].workspace).toBe(join(homedir(), "ci"));
    expect(config.agents.get("b").command).toBe("b");
    expect(config.agents.get("a")).toMatchObject({
      command: join(folder, "bin/a"),
      cwd: folder,
      args: ["./b"],
      sandbox: { read: [join(folder, "../r"), "{package}/x"], write: ["{home}"] },
    });
  });

  test("an object gives what a file gives, and is left unchanged", () => {
    const input = { dataDir: "data", agents: { mock: { pool: { warm: 0 } } }, timeouts: { idle: "1.5s" } };
    const copy = structuredClone(input);
    const config = configFrom(input);
    expect(config).toMatchObject({ dataDir: resolve("data"), timeouts: { idle: 1500 } });
    expect(config.agents).toEqual(load(JSON.stringify(input)).agents);
    expect(input).toEqual(copy);
    expect(() => configFrom({ prot: 1 })).toThrow(/^prot: Unknown key. Did you mean "port"\?$/);
  });
});

describe("an agent's protections", () => {
  const warningsFor = (agent) => missingProtections(load(`agents: { a: ${agent} }`));

  test.each([
    ["{ preset: gemini, args: [--experimental-acp] }", "args lacks --policy={home}/ask-gateway.toml"],
    ["{ preset: gemini, env: { GEMINI_CLI_TRUST_WORKSPACE: true } }", "env.GEMINI_CLI_TRUST_WORKSPACE is"],
    ["{ preset: gemini, home: { files: { ask-gateway.toml: '' } } }", "home.files.ask-gateway.toml is"],
    ["{ preset: gemini, home: { files: { ask-gateway.toml: { rule: [] } } } }", "ask-gateway.toml.rule is"],
    ["{ preset: gemini, defaultMode: yolo }", "defaultMode is not a mode that asks"],
    ["{ preset: codex, defaultMode: 'permission-profile:all' }", "defaultMode is not a mode that asks"],
    ["{ preset: codex, env: { CODEX_HOME: /srv } }", "CODEX_HOME leads it away"],
    ["{ preset: claude, inheritEnv: [CLAUDE_CONFIG_DIR] }", "CLAUDE_CONFIG_DIR leads it away"],
    [
      "{ preset: claude, sessionMeta: { claudeCode: { options: { settings: { permissions: { ask: [Edit] } } } } } }",
      "sessionMeta.claudeCode.options.settings.permissions.ask is changed",
    ],
    ["{ command: /usr/bin/gemini, args: [--acp] }", 'Add "preset: gemini"'],
    ["{ command: npx, args: [-y, '@agentclientprotocol/codex-acp@2'] }", 'Add "preset: codex"'],
    ["{ command: mine }", "No preset protects a."],
  ])("%s loads, with a warning", (agent, warning) => {
    expect(warningsFor(agent)).toEqual([expect.stringContaining(warning)]);
  });

  test.each([
    ...presetNames().map((name) => `{ preset: ${name} }`),
    "{ preset: gemini, defaultMode: plan, env: { JAVA_HOME: /opt, GEMINI_CLI_TRUST_WORKSPACE: false } }",
    "{ preset: gemini, args: [--experimental-acp, --policy, '{home}/ask-gateway.toml', --policy=~/.gemini/policies] }",
    "{ preset: codex, home: { files: { .codex/config.toml: { model: large } } } }",
  ])("%s loses none", (agent) => {
    expect(warningsFor(agent)).toEqual([]);
  });

  test("check prints the warning", async () => {
    const agents = { bare: { command: "./gemini" } };
    const folder = folderWith({
      "gateway.yaml": JSON.stringify({ dataDir: "data", sandbox: "off", agents }),
    });
    expect((await runCommand(["check"], folder)).stdout).toMatch(
      /^WARNING: agents\.bare runs gemini with none/m,
    );
  });
});

describe("files as people write them", () => {
  const clean = "port: 81\nagents:\n  a:\n    command: x\n    env:\n      PORT: 8080\n";
  test.each([
    ["CR alone", `# a comment\n${clean}`.replaceAll("\n", "\r")],
    ["a BOM and CRLF", `\uFEFF${clean.replaceAll("\n", "\r\n")}`],
    [
      "JSON with tabs",
      JSON.stringify({ port: 81, agents: { a: { command: "x", env: { PORT: 8080 } } } }, null, "\t"),
    ],
    [
      "anchors",
      "x-base: &base { command: x, env: { PORT: 8080 } }\nport: '81'\nagents: { a: { <<: *base } }",
    ],
  ])("%s", (_, text) => {
    expect(load(text)).toMatchObject({ port: 81, agents: load(clean).agents });
    expect(load(text).agents.get("a").env).toEqual({ PORT: "8080" });
  });

  test("text that looks like a number keeps every character", () => {
    const { agents } = load(
      "agents: { a: { command: x, args: [1.10, 007, 1e3, 12345678901234567890123, True] } }",
    );
    expect(agents.get("a").args).toEqual(["1.10", "007", "1e3", "12345678901234567890123", "True"]);
  });

  test("yes is true, and units may be in either case", () => {
    const { agents } = load("agents: { mock: { trace: yes, limits: { memory: 2 gb } } }");
    expect(agents.get("mock")).toMatchObject({ trace: true, limits: { memory: 2 ** 31 } });
  });
});

describe("errors", () => {
  test("every problem is told with its line, key and fix", () => {
    const text = `prot: 1
agents:
  a:
    preset: gemnii
  b:
    command: \${PROGRAM}
    warm: 2
    default_model: x
timeouts:
  idle: 300`;
    expect(errorOf(text).split("\n")).toEqual([
      'gateway.yaml:1: prot: Unknown key. Did you mean "port"?',
      'gateway.yaml:4: agents.a.preset: There is no preset "gemnii". Did you mean "gemini"?',
      "gateway.yaml:6: agents.b.command: The variable PROGRAM is not set. Set it, or write ${PROGRAM:-fallback}. A gateway that is running sees no new variable, but it does read ${file:PATH}.",
      'gateway.yaml:7: agents.b.warm: Unknown key. It belongs under "pool".',
      'gateway.yaml:8: agents.b.default_model: Unknown key. Did you mean "defaultModel"?',
      "gateway.yaml:10: timeouts.idle: Write a number and a unit (ms, s, m, h, d), such as 30s.",
    ]);
  });

  test.each([
    ["\ndefaultAgent: mok", ':2: defaultAgent: There is no agent "mok". Did you mean "mock"?'],
    ["defaultAgent: codex", 'Install it and list it under "agents"'],
    [
      "auth:\n  tokens:\n    - { name: a, token: b, agents: [x] }",
      ":3: auth.tokens[0].agents[0]: There is no agent",
    ],
    ["policy: { rules: [{ agent: x, action: deny }] }", "policy.rules[0].agent: There is no agent"],
    [
      "policy:\n  rules:\n    - command:\n      action: allow",
      ":3: policy.rules[0].command: This key has no value",
    ],
    ["auth: { tokens: [{ name: a, token: ' ' }] }", "auth.tokens[0].token: The token is empty"],
    ["auth:\n  tokens:\n    - name: a", ":3: auth.tokens[0].token: This key is required"],
    ["agents: { claud: }", 'Give this agent a command, or a preset. Did you mean "claude"?'],
    ["agents: { ../a: { command: x } }", "Name an agent with letters"],
    ["agents: [mock]", "agents: Write a section of keys and values here"],
    ["agents: { mock: { args: --acp } }", "agents.mock.args: Write a list"],
    ["x-a: &a\n  comand: x\nagents:\n  mock:\n    <<: *a", ":2: agents.mock.comand: Unknown key"],
    ["timeouts: { start: 0s }", "timeouts.start: Write a time above zero"],
    ["timeouts: { stall: 30d }", "timeouts.stall: Write a time of 24d or less"],
    ["port:", "port: This key has no value"],
    ["port: 70000", "port: Write 65535 or less"],
    ["host: ${A B}", "host: Write ${NAME}, ${NAME:-fallback} or ${file:PATH}"],
    ["port: 1\nport: 2", ":2: This key is given twice"],
    ["agents:\n\tmock:", ":2: YAML is indented with spaces"],
    ["agents: { mock: { env: { A: ${B} } } }", "put it in quotes"],
    ["agents: &a { b: *a }", "An alias is circular"],
    ["host: a\nport:\u00a01", ":2: This line has a no-break space"],
    ["port = 1", "A config is keys and values"],
    [Buffer.from("\uFEFFport: 1", "utf16le"), "Save it as UTF-8"],
  ])("%j is refused", (text, message) => expect(errorOf(text)).toContain(message));

  test.each([
    "{ name: a, token: hunter2 }, { name: b, token: hunter2 }",
    "{ name: a, token:hunter2 }",
    "{ name: a, token: *hunter2 }",
    "{ name: a, token: !hunter2 }",
    "{ name: a, token: [hunter2] }",
    "{ name: a, tokn: hunter2 }",
    '{ name: a, token: "x" hunter2 }',
    "{ name: a, token: 'hunter2${' }",
    "hunter2",
  ])("the error for %s does not hold the secret", (tokens) => {
    const message = errorOf(`auth: { tokens: [${tokens}] }`);
    expect(message).toMatch(/^gateway.yaml:1: /);
    expect(message).not.toContain("hunter2");
  });
});
