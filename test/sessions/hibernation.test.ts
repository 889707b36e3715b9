import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { counted, refusal, script } from "../support/clients/client.ts";
import { connectRaw, EXTENSIONS, promptOf } from "../support/clients/raw-client.ts";
import { scratch, scripted, until } from "../support/gateway.ts";
import { exitOf, isRunning, pidsIn } from "../support/processes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const REBUILT = { _meta: { "acp-gateway": { contextRebuilt: true } } };
const agentWith = (env, pool = {}) => ({ agents: { scripted: scripted({ env, pool }) } });

test.each(["load", "resume"])(
  "an idle session gives up its worker, and comes back unseen by %s",
  async (way) => {
    const gateway = await sharedGateway({ ...agentWith({ RESTORE: way }), timeouts: { idle: "200ms" } });
    const client = await connectRaw(gateway);
    const sessionId = await client.newSession();
    await client.call("session/set_model", { sessionId, modelId: "large" });
    await client.call("session/set_config_option", { sessionId, configId: "effort", value: "high" });
    await client.run(sessionId, ["update", { sessionUpdate: "current_mode_update", currentModeId: "plan" }]);
    await exitOf((await client.report(sessionId)).pid);
    const restored = await client.report(sessionId);
    expect(restored).toMatchObject({ mode: "plan", model: "large", effort: "high" });
    expect(restored.prompts.slice(1)).toEqual([script(["report"]), script(["report"])]);
    expect(restored.received[1].method).toBe(`session/${way}`);
    await client.load(sessionId);
    expect(client.text(sessionId)).not.toContain("replayed");
  },
);

test.each([
  ["cannot restore", {}],
  ["refuses to restore", { RESTORE: "load", FAULT: "refuse-load" }],
  ["asks for a sign-in only to restore", { RESTORE: "load", FAULT: "sign-in-at-load" }],
  ["dies of restoring", { RESTORE: "load", FAULT: "exit-at-load" }],
])("an agent that %s is given a transcript, once, and the client is told", async (_, env) => {
  const client = await connectRaw(await sharedGateway(agentWith(env)), { hello: EXTENSIONS });
  const sessionId = await client.newSession();
  await client.call("session/set_mode", { sessionId, modeId: "plan" });
  await client.run(sessionId, ["burst", 3]);
  await client.call("session/close", { sessionId });
  expect(await client.run(sessionId, ["say", "next"])).toMatchObject({ text: "next", ...REBUILT });
  const { prompts, mode } = await client.report(sessionId);
  expect(prompts).toEqual([
    expect.stringContaining(`User: ${script(["burst", 3])}\n\nAssistant: 0,1,2,\n</transcript>`),
    script(["report"]),
  ]);
  expect(mode).toBe("plan");
  expect(client.all("_gateway/context_rebuilt")).toHaveLength(1);
});

test("a transcript is the bounded end of the conversation, whatever the agent has logged", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const odd = [{ sessionUpdate: "tool_call", title: { toString: 1 } }, { sessionUpdate: "constructor" }];
  await client.run(sessionId, ["burst", 1000, 100], ...odd.map((update) => ["update", update]));
  await client.call("session/close", { sessionId });
  const [prompt] = (await client.report(sessionId)).prompts;
  expect(prompt.length).toBeLessThan(33_000);
  expect(prompt).toContain("less its beginning");
  expect(prompt).toContain(counted(1000, 100).slice(-30_000));
  expect(prompt).not.toContain("native code");
});

test("a transcript names each tool call once, by the start of its last title", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const step = (sessionUpdate, toolCallId, title) => ["update", { sessionUpdate, toolCallId, title }];
  await client.run(
    sessionId,
    step("tool_call", "a", "Terminal"),
    step("tool_call", "b", "Terminal"),
    step("tool_call_update", "a", "make"),
    step("tool_call_update", "b", "x".repeat(5000)),
    step("tool_call_update", "a"),
  );
  await client.call("session/close", { sessionId });
  const [prompt] = (await client.report(sessionId)).prompts;
  expect(prompt.match(/\[Tool request: .*/g)).toEqual([
    "[Tool request: make]",
    `[Tool request: ${"x".repeat(200)}]`,
  ]);
});

test("a session that cannot be restored keeps its worker past timeouts.idle, until timeouts.stale", async () => {
  const agents = { able: scripted({ env: { RESTORE: "load" } }), unable: scripted() };
  const gateway = await sharedGateway({ agents, timeouts: { idle: "200ms" } });
  const pidOf = async (agent) => {
    const client = await connectRaw(gateway, { path: `/v2/rpc?agent=${agent}` });
    return (await client.report(await client.newSession())).pid;
  };
  const unable = await pidOf("unable");
  await exitOf(await pidOf("able"));
  expect(isRunning(unable)).toBe(true);
  await gateway.reload({ agents, timeouts: { stale: "200ms" } });
  await exitOf(unable);
});

test("in a full pool, the least recently used session makes room", async () => {
  const client = await connectRaw(await sharedGateway(agentWith({ RESTORE: "load" }, { maxProcesses: 2 })));
  const [first, second] = [await client.newSession(), await client.newSession()];
  const least = (await client.report(second)).pid;
  const most = (await client.report(first)).pid;
  await client.newSession();
  expect([isRunning(least), isRunning(most)]).toEqual([false, true]);
});

test("closing a session while it is being restored does not cost the agent its memory", async () => {
  const hold = join(scratch(), "hold");
  const client = await connectRaw(await sharedGateway(agentWith({ RESTORE: "load", HOLD_LOAD: hold })));
  const sessionId = await client.newSession();
  const release = async () => {
    await until(() => expect(existsSync(hold)).toBe(true));
    rmSync(hold);
  };
  await client.run(sessionId, ["say", "first"]);
  await client.call("session/close", { sessionId });
  const turn = await client.start(sessionId, ["say", "never"]);
  await until(() => expect(existsSync(hold)).toBe(true));
  const closing = client.call("session/close", { sessionId });
  await client.answerTo(turn);
  await Promise.all([release(), closing]);
  const reporting = client.report(sessionId);
  await Promise.race([release(), reporting]);
  expect((await reporting).prompts).toEqual([script(["say", "first"]), expect.stringContaining("never")]);
});

test("a fork is refused when a turn starts while its source is being restored", async () => {
  const hold = join(scratch(), "hold");
  const client = await connectRaw(await sharedGateway(agentWith({ RESTORE: "load", HOLD_LOAD: hold })));
  const sessionId = await client.newSession();
  await client.run(sessionId, ["say", "first"]);
  await client.call("session/close", { sessionId });
  const fork = client.call("session/fork", { sessionId, cwd: "/" }).catch((error) => error);
  await until(() => expect(existsSync(hold)).toBe(true));
  await client.start(sessionId, ["waitForCancel"]);
  rmSync(hold);
  expect(await fork).toMatchObject(refusal("session_busy"));
});

test("200 sessions take turns on 4 processes, and each keeps its own history", async () => {
  const starts = join(scratch(), "starts");
  const pool = { maxProcesses: 4, sessionsPerProcess: 12 };
  const config = { ...agentWith({ RESTORE: "resume", STARTS: starts }, pool), timeouts: { queue: "2m" } };
  const client = await connectRaw(await sharedGateway(config));
  const sessions = await Promise.all(Array.from({ length: 200 }, () => client.newSession()));
  let mostAlive = 0;
  const round = (stepOf) =>
    Promise.all(
      sessions.map(async (sessionId) => {
        await client.call("session/prompt", promptOf(sessionId, stepOf(sessionId)));
        mostAlive = Math.max(mostAlive, pidsIn(starts).filter(isRunning).length);
      }),
    );
  await round((sessionId) => ["say", sessionId]);
  const from = client.messages.length;
  await round(() => ["report"]);
  for (const sessionId of sessions) {
    expect(JSON.parse(client.text(sessionId, from)).prompts).toEqual([
      script(["say", sessionId]),
      script(["report"]),
    ]);
  }
  expect(mostAlive).toBeLessThanOrEqual(4);
}, 120_000);

test("a command that a turn left running keeps the worker until it ends, and the agent's own helper does not", async () => {
  const gateway = await sharedGateway({ ...agentWith({ RESTORE: "resume" }), timeouts: { idle: "100ms" } });
  const client = await connectRaw(gateway);
  const [working, helped] = [await client.newSession(), await client.newSession()];
  const job = Number((await client.run(working, ["daemon"])).text);
  const { pid } = await client.report(working);
  await exitOf(Number((await client.run(helped, ["helper"])).text));
  expect([job, pid].map(isRunning)).toEqual([true, true]);
  process.kill(job, "SIGKILL");
  await exitOf(pid);
});

test("a full pool does not take the worker of a command that still runs, until timeouts.stale", async () => {
  const config = { ...agentWith({ RESTORE: "resume" }, { maxProcesses: 1 }), timeouts: { queue: "500ms" } };
  const gateway = await sharedGateway(config);
  const client = await connectRaw(gateway);
  const command = { sessionUpdate: "tool_call", toolCallId: "1", title: "make &", kind: "execute" };
  const job = Number((await client.run(await client.newSession(), ["update", command], ["daemon"])).text);
  await expect(client.newSession()).rejects.toMatchObject(refusal("pool_exhausted"));
  await gateway.reload({ ...config, timeouts: { idle: "100ms", stale: "200ms" } });
  await exitOf(job);
});
