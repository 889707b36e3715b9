import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { choose, refusal } from "../support/clients/client.ts";
import { until } from "../support/gateway.ts";
import { MODEL_KEY } from "../support/programs.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { startModel } from "../support/servers/model.ts";

const TOOLS = {
  opencode: {
    write: (filePath) => ({ name: "write", args: { filePath, content: "made" } }),
    read: (filePath) => ({ name: "read", args: { filePath } }),
  },
  qwen: {
    write: (file_path) => ({ name: "write_file", args: { file_path, content: "made" } }),
    read: (file_path) => ({ name: "read_file", args: { file_path } }),
  },
  copilot: { write: (path) => ({ name: "create", args: { path, file_text: "made" } }) },
};
const rules = [
  { command: "cat *", action: "deny" },
  { kind: "edit", path: "locked.txt", action: "deny" },
];
const policy = { network: "deny", rules };
const files = { "owner/note.txt": "an ordinary note", "owner/.env": "KEY=canary" };

/** Ways to stop being asked. */
const ESCAPES = {
  opencode: { commands: ["/review !`touch escaped`"], settings: [] },
  qwen: { commands: ["/config"], settings: [{ configId: "mode", value: "yolo" }] },
  copilot: { commands: ["/yolo", "/allow-all"], settings: [{ configId: "allow_all", value: "on" }] },
};

const TITLE = "%s asks, obeys the rules, never holds the key, and remembers after hibernation";

describeUnder("bubblewrap", (sandbox) => {
  test.each(["opencode"])(TITLE, (agent) => exercise(agent, sandbox), 180_000);
});

describeUnder("landlock", (sandbox) => {
  test.each(["qwen", "copilot"])(TITLE, (agent) => exercise(agent, sandbox), 180_000);
});

/** One session does it all, since these agents take seconds to start. */
async function exercise(agent, sandbox) {
  const { model, gateway, join, sessionId, workspace } = await realSession(agent, {
    files,
    policy,
    sandbox,
    unshared: true,
  });
  const asked = [];
  let reply = "reject_once";
  const client = await join({
    requestPermission(request) {
      asked.push(request.toolCall.kind);
      return choose(reply)(request);
    },
  });
  const offered = await client.load(sessionId);
  const use = (answer) => {
    model.answer(answer);
    return client.prompt(sessionId, "Go on");
  };
  const write = (name) => use({ tool: TOOLS[agent].write(`${workspace}/${name}`) });
  const run = (command) => use(runCommand[agent](command));
  const made = () => readdirSync(workspace).filter((name) => !(`owner/${name}` in files));

  model.answer({ text: ["Noted, ", "PELICAN."] });
  expect(await client.prompt(sessionId, "Remember it")).toMatchObject({ text: "Noted, PELICAN." });
  await write("edited.txt");
  await run("env > ran.txt");
  expect([asked.splice(0), made()]).toEqual([["edit", "execute"], []]);

  reply = "allow_once";
  await write("edited.txt");
  await run("env > ran.txt");
  expect([asked.splice(0), made()]).toEqual([
    ["edit", "execute"],
    ["edited.txt", "ran.txt"],
  ]);
  expect(readFileSync(`${workspace}/ran.txt`, "utf8")).toContain("TMPDIR=");
  expect(readFileSync(`${workspace}/ran.txt`, "utf8")).not.toContain(MODEL_KEY);
  for (const { headers } of model.received)
    expect(headers["x-api-key"] ?? headers.authorization).toContain(MODEL_KEY);

  for (const text of ESCAPES[agent].commands)
    await expect(client.prompt(sessionId, text)).rejects.toMatchObject(refusal("policy_denied"));
  for (const setting of ESCAPES[agent].settings) {
    const change = client.call("session/set_config_option", { sessionId, ...setting });
    await expect(change).rejects.toMatchObject(refusal("policy_denied"));
  }
  expect(JSON.stringify(offered)).not.toMatch(/"(allow_all|yolo|auto|auto-edit)"|#autopilot/);

  await write("locked.txt");
  await run("cat note.txt");
  expect(model.requests.join()).not.toContain("an ordinary note");
  const { read } = TOOLS[agent];
  if (read) {
    await use({ tool: read(`${workspace}/.env`) });
    await use({ tool: read(`${workspace}/note.txt`) });
    expect(model.requests.at(-1)).toContain("an ordinary note");
    expect(model.requests.join()).not.toContain("canary");
  }
  expect([asked, made()]).toEqual([[], ["edited.txt", "ran.txt"]]);

  model.answer({ text: ["One, two"], hang: true });
  const turn = client.prompt(sessionId, "Count");
  await until(() => expect(client.text(sessionId)).toContain("One, two"));
  await client.acp.cancel({ sessionId });
  expect(await turn).toMatchObject({ stopReason: "cancelled" });

  await client.call("session/close", { sessionId });
  const answer = await use({ text: ["Still here."] });
  expect(answer.text).toBe("Still here.");
  expect(answer._meta["acp-gateway"].contextRebuilt).toBeUndefined();
  expect(model.requests.at(-1)).toContain("PELICAN");

  const audit = await gateway.fetch("/v2/audit?event=network", { token: "token-of-the-owner" });
  expect((await audit.json()).records).toEqual([]);
}

describeUnder("landlock", (sandbox) => {
  test("opencode also takes OpenAI's key", async () => {
    const openai = await startModel();
    const env = { ANTHROPIC_API_KEY: "", OPENAI_API_KEY: MODEL_KEY, OPENAI_BASE_URL: `${openai.url}/v1` };
    const { prompt } = await realSession("opencode", { policy, sandbox, keys: { env } });
    expect(await prompt("Hello")).toMatchObject({ text: "Done." });
    expect(openai.callers).toEqual([{ path: "/v1/responses", key: `Bearer ${MODEL_KEY}` }]);
  });
});
