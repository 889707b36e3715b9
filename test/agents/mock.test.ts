import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";
import { client, ndJsonStream } from "@agentclientprotocol/sdk";
import { expect, onTestFinished, test, vi } from "vitest";
import { folderWith } from "../support/folder.ts";

async function startMock({ home = folderWith(), onPermission = () => new Promise(() => {}) } = {}) {
  const child = spawn(process.execPath, ["dist/agents/mock/main.js"], {
    env: { MOCK_AGENT_HOME: home },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const stop = () => {
    child.stdin.end();
    return exited;
  };
  onTestFinished(async () => void (await stop()));
  const updates = [];
  const { agent } = client()
    .onNotification(
      "session/update",
      ({ params }) => void updates.push({ ...params.update, id: params.sessionId }),
    )
    .onRequest("session/request_permission", ({ params }) => onPermission(params))
    .connect(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)));
  await agent.request("initialize", { protocolVersion: 1 });

  const of = (kind) => updates.filter((update) => update.sessionUpdate === kind);
  return {
    agent,
    home,
    updates,
    of,
    stop,
    open: async (cwd = "/project") => (await agent.request("session/new", { cwd, mcpServers: [] })).sessionId,
    load: (sessionId) => agent.request("session/load", { sessionId, cwd: "/project", mcpServers: [] }),
    prompt: async (sessionId, text) =>
      (await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] })).stopReason,
    said: (sessionId) =>
      of("agent_message_chunk")
        .filter(({ id }) => id === sessionId)
        .map(({ content }) => content.text)
        .join(""),
  };
}

test("a plain prompt gets a streamed reply that quotes it, and one finished tool call", async () => {
  const mock = await startMock();
  const session = await mock.open();
  expect(await mock.prompt(session, "hello")).toBe("end_turn");
  expect(mock.said(session)).toBe('You said: "hello"\n\nThat was turn 1.');
  expect(mock.of("agent_message_chunk").length).toBeGreaterThan(1);
  expect(mock.of("tool_call")).toHaveLength(1);
  expect(mock.of("tool_call_update")).toMatchObject([{ status: "completed" }]);
});

test("sessions in one process do not mix", async () => {
  const mock = await startMock();
  const sessions = await Promise.all(Array.from({ length: 20 }, () => mock.open()));
  await Promise.all(sessions.map((session) => mock.prompt(session, session)));
  for (const session of sessions)
    expect(mock.said(session)).toBe(`You said: "${session}"\n\nThat was turn 1.`);
});

test("a prompt of 32 MB gets a short reply", async () => {
  const mock = await startMock();
  const session = await mock.open();
  expect(await mock.prompt(session, "x".repeat(32 * 2 ** 20))).toBe("end_turn");
  expect(mock.said(session).length).toBeLessThan(300);
  expect(mock.of("tool_call_update")[0].content[0].content.text).toBe("33554432 characters");
});

test.each([
  ["allow_once", "Permission allowed.", "completed"],
  ["allow_always", "Permission allowed.", "completed"],
  ["reject_once", "Permission rejected.", "failed"],
  ["none", "Permission cancelled.", "failed"],
])("trigger-permission answered with %s says which way it went", async (kind, text, status) => {
  const onPermission = vi.fn(({ options }) => {
    const optionId = options.find((option) => option.kind === kind)?.optionId;
    return { outcome: optionId ? { outcome: "selected", optionId } : { outcome: "cancelled" } };
  });
  const mock = await startMock({ onPermission });
  const session = await mock.open();
  expect(await mock.prompt(session, "trigger-permission")).toBe("end_turn");
  expect(onPermission.mock.calls).toMatchObject([
    [{ toolCall: { kind: "edit", locations: [{ path: "/project/notes.txt" }] } }],
  ]);
  expect(mock.said(session)).toBe(text);
  expect(mock.of("tool_call_update")).toMatchObject([{ status }]);
});

test.each(["trigger-cancel", "trigger-permission"])("%s waits until it is cancelled", async (trigger) => {
  const mock = await startMock();
  const sessionId = await mock.open();
  const turn = mock.prompt(sessionId, trigger);
  await vi.waitUntil(() => mock.updates.length > 0, 30_000);
  await expect(mock.prompt(sessionId, "too soon")).rejects.toThrow("a turn is running");
  await mock.agent.notify("session/cancel", { sessionId });
  expect(await turn).toBe("cancelled");
  expect(await mock.prompt(sessionId, "again")).toBe("end_turn");
});

test("trigger-showcase sends each thing that a chat draws, and touches no file", async () => {
  const mock = await startMock();
  const cwd = folderWith();
  const session = await mock.open(cwd);
  await mock.prompt(session, "trigger-showcase");
  expect(mock.updates.map((update) => update.sessionUpdate)).toEqual(
    expect.arrayContaining(["agent_thought_chunk", "plan", "tool_call", "usage_update"]),
  );
  expect(mock.of("tool_call_update")[0].content[0].type).toBe("diff");
  expect(mock.said(session)).toContain("```ts\n");
  expect(readdirSync(cwd)).toEqual([]);
});

test("a new process lists and loads a session with its history and settings", async () => {
  const first = await startMock();
  const sessionId = await first.open();
  await first.open("/elsewhere");
  await first.prompt(sessionId, "remember me");
  appendFileSync(join(first.home, `${sessionId}.jsonl`), '\n{"turn":[{"cut short by a kill');
  await first.agent.request("session/set_mode", { sessionId, modeId: "plan" });
  await first.agent.request("session/set_config_option", {
    sessionId,
    configId: "model",
    value: "mock-large",
  });
  await first.stop();

  const second = await startMock({ home: first.home });
  const { sessions } = await second.agent.request("session/list", { cwd: "/project" });
  expect(sessions).toMatchObject([{ sessionId, title: "remember me" }]);
  const { modes, configOptions } = await second.load(sessionId);
  expect(modes.currentModeId).toBe("plan");
  expect(configOptions.map((option) => option.currentValue)).toEqual(["plan", "mock-large"]);
  expect(second.updates[0]).toMatchObject({
    sessionUpdate: "user_message_chunk",
    content: { text: "remember me" },
  });
  expect(second.said(sessionId)).toBe(first.said(sessionId));
  await second.prompt(sessionId, "and now");
  expect(second.said(sessionId)).toMatch(/That was turn 2\.$/);
});

test("a closed session ends its turn, and takes no prompt until it is loaded", async () => {
  const mock = await startMock();
  const sessionId = await mock.open();
  const turn = mock.prompt(sessionId, "trigger-cancel");
  await vi.waitUntil(() => mock.updates.length > 0, 30_000);
  await mock.agent.request("session/close", { sessionId });
  expect(await turn).toBe("cancelled");
  await expect(mock.prompt(sessionId, "hello")).rejects.toMatchObject({ code: -32002 });
  await mock.load(sessionId);
  expect(await mock.prompt(sessionId, "hello")).toBe("end_turn");
});

test("an unknown session or model is refused", async () => {
  const mock = await startMock();
  const sessionId = await mock.open();
  await expect(mock.load(`./${sessionId}`)).rejects.toMatchObject({ code: -32002 });
  await expect(
    mock.agent.request("session/set_config_option", { sessionId, configId: "model", value: "huge" }),
  ).rejects.toThrow("mock-small, mock-large");
});

test("the process exits cleanly when stdin closes in the middle of a turn", async () => {
  const mock = await startMock();
  mock.prompt(await mock.open(), "trigger-cancel").catch(() => {});
  await vi.waitUntil(() => mock.updates.length > 0, 30_000);
  expect(await mock.stop()).toEqual([0, null]);
});
