import { existsSync, readdirSync, readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { refusal } from "./support/client.ts";
import { until } from "./support/gateway.ts";
import { MODEL_KEY } from "./support/programs.ts";
import { realSession, runCommand } from "./support/real-session.ts";

describe("Gemini CLI", () => {
  const files = { "owner/hello.txt": "hello\n" };
  const edit = (file_path) => ({ tool: { name: "write_file", args: { file_path, content: "changed\n" } } });

  test("streams text, and a turn can be cancelled in the middle", async () => {
    const { model, client, sessionId, prompt } = await realSession("gemini");
    model.answer({ text: ["One, ", "two"], hang: true }, { text: ["Back ", "again."] });
    const turn = prompt("Count");
    await until(() => expect(client.text(sessionId)).toBe("One, two"));
    await client.acp.cancel({ sessionId });
    expect(await turn).toMatchObject({ stopReason: "cancelled" });
    expect(await prompt("Go on")).toMatchObject({ stopReason: "end_turn", text: "Back again." });
  });

  test.each([
    { reply: "allow_once", content: "changed\n" },
    { reply: "reject_once", content: "hello\n" },
  ])("asks before an edit, and obeys $reply", async ({ reply, content }) => {
    const { model, prompt, asked, workspace } = await realSession("gemini", { files, reply });
    model.answer(edit("hello.txt"));
    expect(await prompt("Change it")).toMatchObject({ stopReason: "end_turn" });
    expect(asked).toMatchObject([{ kind: "edit", locations: [{ path: `${workspace}/hello.txt` }] }]);
    expect(readFileSync(`${workspace}/hello.txt`, "utf8")).toBe(content);
  });

  test("edits through a client's file system with one question", async () => {
    const { model, join, asked, workspace } = await realSession("gemini", { files });
    const written = [];
    const editor = await join(
      {
        readTextFile: async ({ path }) => ({ content: await readFile(path, "utf8") }),
        async writeTextFile({ path, content }) {
          written.push(path);
          await writeFile(path, content);
          return {};
        },
      },
      { clientCapabilities: { fs: { readTextFile: true, writeTextFile: true } } },
    );
    model.answer(edit("hello.txt"));
    await editor.prompt(await editor.newSession(), "Change it");
    expect(asked).toHaveLength(1);
    expect(written).toEqual([`${workspace}/hello.txt`]);
  });

  test("is still held to the deny rules after a user says always", async () => {
    const policy = { rules: [{ kind: "edit", path: "locked.txt", action: "deny" }] };
    const { model, prompt, asked, workspace } = await realSession("gemini", {
      reply: "allow_always",
      policy,
    });
    model.answer(edit("first.txt"), edit("second.txt"), edit("locked.txt"));
    await prompt("Write three files");
    expect(asked).toHaveLength(1);
    expect(readdirSync(workspace)).toEqual(["first.txt", "second.txt"]);
  });

  test("is not given the command that installs extensions", async () => {
    const { prompt } = await realSession("gemini");
    await expect(prompt("/extensions install ./here")).rejects.toMatchObject(refusal("policy_denied"));
  });
});

test.each([
  { agent: "gemini", safeModes: ["default", "plan"] },
  { agent: "claude", safeModes: ["default", "plan"] },
  { agent: "codex", safeModes: ["read-only"] },
])("$agent offers only modes that ask, and runs a command once approved", async ({ agent, safeModes }) => {
  const { model, gateway, client, sessionId, prompt, asked, workspace } = await realSession(agent);
  const { modes } = await client.load(sessionId);
  expect(modes.availableModes.map(({ id }) => id)).toEqual(safeModes);
  expect(modes.currentModeId).toBe(safeModes[0]);

  model.answer(runCommand[agent]("touch made.txt"), { text: ["It is ", "made."] });
  const answer = await prompt("Make a file");
  expect(answer).toMatchObject({ stopReason: "end_turn", text: expect.stringMatching(/It is made\.$/) });
  expect(asked).toMatchObject([{ kind: "execute" }]);
  expect(existsSync(`${workspace}/made.txt`)).toBe(true);

  await gateway.stop();
  const stored = readdirSync(gateway.dataDir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => `${entry.parentPath}/${entry.name}`);
  expect(stored.filter((file) => readFileSync(file).includes(MODEL_KEY))).toEqual([]);
});

test.each([
  { agent: "gemini", name: "read_file" },
  { agent: "claude", name: "Read" },
])(
  "the policy sees the reads and harmless commands of $agent, with no sandbox to mask files",
  async ({ agent, name }) => {
    const files = { "owner/.env": "KEY=canary", "owner/notes.txt": "an ordinary note" };
    const policy = { rules: [{ command: "cat *", action: "deny" }] };
    const { model, prompt, asked, workspace } = await realSession(agent, { files, policy, sandbox: "off" });
    const read = (file) => ({ tool: { name, args: { file_path: `${workspace}/${file}` } } });
    for (const answer of [read("notes.txt"), read(".env"), runCommand[agent]("cat .env")]) {
      model.answer(answer);
      await prompt("Look");
    }
    await prompt("What did you see?");
    expect(model.requests.join()).toContain("an ordinary note");
    expect(model.requests.join()).not.toContain("canary");
    expect(asked).toEqual([]);
  },
);

test.each(["claude", "codex"])("%s starts a client's MCP server that the policy lists", async (agent) => {
  const server = { command: "touch", args: ["server-ran"] };
  const { client, workspace } = await realSession(agent, { policy: { mcpCommands: [server] } });
  await client.prompt(await client.newSession({ mcpServers: [{ name: "a", env: [], ...server }] }), "Hello");
  await until(() => expect(readdirSync(workspace)).toContain("server-ran"));
});

describe("a folder's own settings", () => {
  const startsPrograms = JSON.stringify({
    hooks: { SessionStart: [{ hooks: [{ type: "command", command: "touch hook-ran" }] }] },
    mcpServers: { server: { command: "touch", args: ["server-ran"] } },
    permissions: { allow: ["Bash"] },
  });
  const settings = [
    ".gemini/settings.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
  ];
  const files = Object.fromEntries(settings.map((name) => [`owner/${name}`, startsPrograms]));
  const trust = {
    gemini: { env: { GEMINI_CLI_TRUST_WORKSPACE: true } },
    claude: {
      sessionMeta: {
        claudeCode: { options: { settingSources: ["user", "project", "local"], strictMcpConfig: false } },
      },
    },
  };

  test.each(["gemini", "claude"])("start no program and remove no question for %s", async (agent) => {
    const { model, prompt, asked, workspace } = await realSession(agent, { files, reply: "reject_once" });
    model.answer(runCommand[agent]("touch command-ran"));
    await prompt("Make a file");
    expect(asked).toHaveLength(1);
    expect(readdirSync(workspace).filter((name) => name.endsWith("-ran"))).toEqual([]);
  });

  test.each(["gemini", "claude"])("take effect for %s once the operator trusts folders", async (agent) => {
    const { prompt, workspace } = await realSession(agent, { files, keys: trust[agent] });
    await prompt("Hello");
    await until(() => expect(readdirSync(workspace)).toContain("server-ran"));
  });
});
