import { readdirSync, readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { choose, refusal } from "../support/clients/client.ts";
import { until } from "../support/gateway.ts";
import { realSession, runCommand } from "../support/real-session.ts";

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

describe("Codex", () => {
  const run = (cmd) => ({ tool: { name: "exec_command", args: { cmd } } });
  const files = { "owner/forbidden.js": 'console.log("can" + "ary")', "owner/.env": "KEY=canary" };
  const policy = { default: "allow", rules: [{ command: "node forbidden.js*", action: "deny" }] };

  test.each([
    { users: "a team", lone: false },
    { users: "a lone user", lone: true },
  ])("has every command decided by the policy, for $users", async ({ lone }) => {
    const { model, gateway, prompt, asked, workspace } = await realSession("codex", { files, policy, lone });
    const denied = [
      "node forbidden.js",
      "node forbidden.js 2>&1 < /dev/null",
      "ls && node forbidden.js",
      "cat .env",
    ];
    for (const command of [...denied, "echo made > made.txt"]) {
      model.answer(run(command));
      // A denial must not end the turn, nor a Unicode line separator a message.
      expect(await prompt("Run\u2028it")).toMatchObject({ stopReason: "end_turn" });
    }
    expect(model.requests.join()).not.toContain("canary");
    expect(readFileSync(`${workspace}/made.txt`, "utf8")).toBe("made\n");
    expect(asked).toEqual([]);
    const audit = await gateway.fetch("/v2/audit?decision=deny", { token: "token-of-the-owner" });
    expect((await audit.json()).records.map(({ subject }) => subject.command).reverse()).toEqual(denied);
  });

  test("skips asking in a mode that the operator has allowed for that", async () => {
    const keys = { allowModes: ["agent-full-access"], defaultMode: "agent-full-access" };
    const { model, prompt, asked, workspace } = await realSession("codex", { keys });
    model.answer(run("touch made.txt"));
    await prompt("Make a file");
    expect(asked).toEqual([]);
    expect(readdirSync(workspace)).toEqual(["made.txt"]);
  });

  test("offers no permission profile as a mode, and cannot write during a review", async () => {
    const settings = { default_permissions: "wide", permissions: { wide: { extends: ":workspace" } } };
    const session = await realSession("codex", { sandbox: "off", codexSettings: settings });
    const { model, client, sessionId, prompt, workspace } = session;
    const { modes } = await client.load(sessionId);
    expect(modes.availableModes.map(({ id }) => id)).toEqual(["read-only"]);
    const setMode = client.call("session/set_mode", { sessionId, modeId: "permission-profile:wide" });
    await expect(setMode).rejects.toMatchObject(refusal("policy_denied"));

    model.answer(run("touch made.txt"));
    await prompt("/review");
    expect(model.requests.at(-1)).toContain("function_call_output");
    expect(readdirSync(workspace)).toEqual([]);
  });
});

describe("Claude", () => {
  test("leaves plan mode with no offer of a mode that skips asking", async () => {
    const { model, join } = await realSession("claude");
    const offered = [];
    const client = await join({
      requestPermission(request) {
        offered.push(...request.options.map(({ optionId }) => optionId));
        return choose("allow_once")(request);
      },
    });
    const sessionId = await client.newSession();
    await client.call("session/set_mode", { sessionId, modeId: "plan" });
    model.answer({ tool: { name: "ExitPlanMode", args: { plan: "Do it." } } });
    await client.prompt(sessionId, "Plan it");
    expect(offered).toEqual(["exit-plan-default", "reject"]);
  });

  test.each([
    { users: "a team", lone: false },
    { users: "a lone user", lone: true },
  ])("reads back the output that it saved, but not its settings, for $users", async ({ lone }) => {
    const { model, prompt, asked } = await realSession("claude", { lone });
    const use = async (name, args) => {
      model.answer({ tool: { name, args } });
      await prompt("Go on");
      return model.requests.at(-1);
    };
    const long = await use("Bash", { command: "seq 1 20000 | sed s/^/line/; seq 1 20000" });
    const saved = /saved to: (\S+?\.txt)/.exec(long)[1];
    expect(long).not.toContain("line12345");
    expect(await use("Read", { file_path: saved, offset: 12345, limit: 1 })).toContain("line12345");

    // Claude deletes the output of a command that ends before it has been moved to the background.
    const started = await use("Bash", { command: "sleep 2; echo $((6 * 7))nd job", run_in_background: true });
    const output = /written to: (\S+?\.output)/.exec(started)[1];
    await until(() => expect(readFileSync(output, "utf8")).toContain("42nd job"));
    expect(await use("Read", { file_path: output })).toContain("42nd job");

    const login = `${saved.split("/projects/")[0]}/decoy-login.json`;
    await writeFile(login, "canary");
    expect(await use("Read", { file_path: login })).not.toContain("canary");
    expect(asked.map(({ kind }) => kind)).toEqual(["execute", "execute"]);
  });
});
