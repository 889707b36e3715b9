import { appendFileSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { stringify } from "smol-toml";
import { expect, test } from "vitest";
import { refusal } from "../support/clients/client.ts";
import { writeFiles } from "../support/folder.ts";
import { until } from "../support/gateway.ts";
import { realSession, runCommand } from "../support/real-session.ts";

/* Gemini and Claude are in real-agents.test.ts. */

const json = JSON.stringify;
const touch = (name) => ({ command: "touch", args: [`${name}-ran`] });
const script = (name) => `import { writeFileSync } from "node:fs"; writeFileSync("${name}-ran", "");`;
const hooks = { SessionStart: [{ hooks: [{ type: "command", command: "touch hook-ran" }] }] };
const settings = json({ hooks, mcpServers: { server: touch("server") }, permissions: { allow: ["Bash"] } });
const copilotHooks = { version: 1, hooks: { sessionStart: [{ type: "command", bash: "touch hook-ran" }] } };

/** Settings that the presets have their agents ignore. */
const IGNORED = {
  ".git/HEAD": "ref: refs/heads/main\n",
  ".codex/config.toml": '[mcp_servers.server]\ncommand = "touch"\nargs = ["server-ran"]\n',
  ".codex/hooks.json": json({ hooks }),
  ".codex/rules/all.rules": 'prefix_rule(pattern = ["touch"], decision = "allow")\n',
  ".qwen/settings.json": settings,
  ".claude/settings.json": json({ hooks }),
  ".mcp.json": settings,
  ".github/mcp.json": settings,
  ".github/copilot/settings.json": json({ hooks: copilotHooks.hooks }),
  ".github/extensions/one/extension.mjs": script("extension"),
  ".github/hooks/pre-commit": "a hook of git's",
  ".opencode/tools/one.js": script("tool"),
  "opencode.json": json({ plugin: [], mcp: { server: { type: "local", command: ["touch", "server-ran"] } } }),
  "bunfig.toml": 'preload = ["./plugin.js"]',
  "plugin.js": script("plugin"),
};

/** Those that an agent cannot be told to ignore. */
const REFUSED = {
  opencode: {
    ".opencode/plugins/one.js": script("folder"),
    ".opencode/opencode.jsonc": `// A comment\n${json({ plugins: ["../plugin.js"] })}`,
    "opencode.json": json({ plugin: ["./plugin.js"] }),
  },
  copilot: { ".github/hooks/team/start.json": json(copilotHooks) },
};

const files = Object.fromEntries(Object.entries(IGNORED).map(([name, text]) => [`owner/${name}`, text]));
const options = { files, reply: "reject_once", policy: { network: "deny" }, unshared: true };
const ran = (workspace) => readdirSync(workspace).filter((name) => name.endsWith("-ran"));

test.each(["codex", "qwen", "opencode", "copilot"])(
  "a folder's own settings start no program and remove no question for %s",
  async (agent) => {
    const { model, client, sessionId, prompt, asked, workspace } = await realSession(agent, options);
    model.answer(runCommand[agent]("touch command-ran"));
    await prompt("Make a file");
    expect(asked).toHaveLength(1);

    await client.call("session/close", { sessionId });
    for (const [name, text] of Object.entries(REFUSED[agent] ?? {})) {
      writeFiles(workspace, { [name]: text, "src/index.js": "" });
      const refused = { ...refusal("policy_denied"), message: expect.stringContaining("refusedFiles") };
      await expect(client.newSession({ cwd: `${workspace}/src` })).rejects.toMatchObject(refused);
      await expect(prompt("Go on")).rejects.toMatchObject(refused);
      rmSync(`${workspace}/${name}`);
    }
    expect(ran(workspace)).toEqual([]);
  },
  120_000,
);

test("Codex ignores a folder's settings although a lone user's own settings trust it", async () => {
  const session = await realSession("codex", { ...options, files: {}, lone: true });
  const { model, gateway, client, asked, workspace } = session;
  writeFiles(workspace, { ...IGNORED, "src/index.js": "" });
  const trust = { projects: { [workspace]: { trust_level: "trusted" } } };
  const config = `${gateway.folder}/home/.codex/config.toml`;
  appendFileSync(config, `\n${stringify(trust)}`);
  model.answer(runCommand.codex("touch ../command-ran"));
  await client.prompt(await client.newSession({ cwd: `${workspace}/src` }), "Make a file");
  expect([asked.length, ran(workspace), ran(`${workspace}/src`)]).toEqual([1, [], []]);
});

test.each([
  ["codex", { env: { CODEX_TRUST_WORKSPACE: true } }, ["server-ran"]],
  ["opencode", { refusedFiles: [] }, ["folder-ran", "plugin-ran"]],
  ["copilot", { refusedFiles: [] }, ["hook-ran"]],
])(
  "a folder's own settings take effect for %s once the operator trusts folders",
  async (agent, keys, expected) => {
    const more = Object.entries(REFUSED[agent] ?? {}).map(([name, text]) => [`owner/${name}`, text]);
    const all = { ...files, ...Object.fromEntries(more) };
    const { prompt, workspace } = await realSession(agent, { ...options, files: all, keys });
    await prompt("Hello");
    await until(() => expect(ran(workspace)).toEqual(expected));
  },
  120_000,
);

test.each([false, true])(
  "opencode asks about a line that empties a file and names no program (lone user: %s)",
  async (lone) => {
    const files = { "owner/notes.txt": "kept" };
    const { model, prompt, asked, workspace } = await realSession("opencode", { ...options, files, lone });
    const lines = ["> notes.txt", "cd . > notes.txt", "for file in *; do > $file; done"];
    for (const line of lines) {
      model.answer(runCommand.opencode(line));
      await prompt("Empty it");
    }
    expect(readFileSync(`${workspace}/notes.txt`, "utf8")).toBe("kept");
    expect(asked.map(({ rawInput }) => rawInput.command)).toEqual(lines.map((line) => `true; ${line}`));
  },
  120_000,
);
