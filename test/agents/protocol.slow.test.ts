import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { refusal } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { until } from "../support/gateway.ts";
import { exitOf } from "../support/processes.ts";
import { realSession, runCommand } from "../support/real-session.ts";

const holding = (folder, text) =>
  readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((file) => readFileSync(file).includes(text));

test("Claude's provider cannot be changed through a session, and a delete removes its record", async () => {
  const { gateway, client, sessionId, prompt, model } = await realSession("claude", { unshared: true });
  const elsewhere = {
    sessionId,
    providerId: "main",
    apiType: "anthropic",
    baseUrl: `${model.url}/elsewhere`,
  };
  await expect(client.call("providers/set", elsewhere)).rejects.toMatchObject(refusal("method_not_found"));
  expect(JSON.stringify(client.greeting)).not.toContain("promptQueueing");
  await prompt("The password is heron");
  const records = () => holding(join(gateway.dataDir, "homes"), "password is heron");
  await until(() => expect(records()).not.toEqual([]));
  await client.call("session/delete", { sessionId });
  await until(() => expect(records()).toEqual([]));
});

test("Codex cannot be made to trust a folder's hooks through a session", async () => {
  const { client, sessionId, workspace } = await realSession("codex");
  const params = { sessionId, cwd: workspace, hooks: [] };
  await expect(client.call("_codex/hooks/trust", params)).rejects.toThrow(
    "acts on the agent's whole process",
  );
  expect(client.greeting.agentCapabilities.sessionCapabilities).not.toHaveProperty("options");
});

test("a fork at one of Codex's cursors shows the history that its model is given", async () => {
  const { gateway, join, model } = await realSession("codex");
  const hello = { clientCapabilities: { session: { cursors: {} } } };
  const client = await connectRaw(gateway, { token: "token-of-the-owner", hello });
  const say = (sessionId, text) =>
    client.call("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  const source = await client.newSession();
  for (const bird of ["heron", "plover"]) await say(source, bird);
  const { cursorId } = client.messages.findLast(({ params }) => params?.update?.cursorId).params.update;
  const { sessionId } = await client.call("session/fork", { sessionId: source, cwd: "/", cursorId });
  await say(sessionId, "curlew");
  const given = model.requests.filter((body) => body.includes("curlew"));
  expect([...new Set(given.join().match(/heron|plover/g))]).toEqual(["heron"]);
  const reader = await join();
  await reader.load(sessionId);
  expect(reader.text(sessionId, 0, "user_message_chunk")).toBe("heroncurlew");
});

const JOB = "sleep 3; touch built";
const inBackground = {
  gemini: { tool: { name: "run_shell_command", args: { command: JOB, is_background: true } } },
  claude: { tool: { name: "Bash", args: { command: JOB, run_in_background: true } } },
  codex: { tool: { name: "exec_command", args: { ...runCommand.codex(JOB).tool.args, yield_time_ms: 250 } } },
};

test.each(["gemini", "claude", "codex"])(
  "%s hibernates only once its background job has ended",
  async (agent) => {
    const config = { logLevel: "debug", timeouts: { idle: "300ms" } };
    const { gateway, model, prompt, workspace } = await realSession(agent, config);
    model.answer(inBackground[agent]);
    await prompt("Build it");
    await exitOf(gateway.logs.findLast(({ msg }) => msg === "worker started").worker);
    expect(existsSync(join(workspace, "built"))).toBe(true);
  },
);
