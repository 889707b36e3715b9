import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { counted, refusal, script } from "./support/client.ts";
import { scratch, scripted, serve, until } from "./support/gateway.ts";
import { exitOf, heldMegabytes, isRunning, MEMORY_PROBE, pidsIn } from "./support/processes.ts";
import { connectRaw, EXTENSIONS, promptOf } from "./support/raw-client.ts";

const REBUILT = { _meta: { "acp-gateway": { contextRebuilt: true } } };
const agentWith = (env, pool = {}) => ({ agents: { scripted: scripted({ env, pool }) } });

test.each(["load", "resume"])(
  "an idle session gives up its worker, and comes back unseen by %s",
  async (way) => {
    const gateway = await serve({ ...agentWith({ RESTORE: way }), timeouts: { idle: "200ms" } });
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
  ["dies of restoring", { RESTORE: "load", FAULT: "exit-at-load" }],
])("an agent that %s is given a transcript, once, and the client is told", async (_, env) => {
  const client = await connectRaw(await serve(agentWith(env)), { hello: EXTENSIONS });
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
  const client = await connectRaw(await serve());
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

test("a session that cannot be restored keeps its worker past timeouts.idle, until timeouts.stale", async () => {
  const agents = { able: scripted({ env: { RESTORE: "load" } }), unable: scripted() };
  const gateway = await serve({ agents, timeouts: { idle: "200ms" } });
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
  const client = await connectRaw(await serve(agentWith({ RESTORE: "load" }, { maxProcesses: 2 })));
  const [first, second] = [await client.newSession(), await client.newSession()];
  const least = (await client.report(second)).pid;
  const most = (await client.report(first)).pid;
  await client.newSession();
  expect([isRunning(least), isRunning(most)]).toEqual([false, true]);
});

test("closing a session while it is being restored does not cost the agent its memory", async () => {
  const hold = join(scratch(), "hold");
  const client = await connectRaw(await serve(agentWith({ RESTORE: "load", HOLD_LOAD: hold })));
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
  expect((await reporting).prompts).toEqual([script(["say", "first"]), script(["report"])]);
});

test("a fork is refused when a turn starts while its source is being restored", async () => {
  const hold = join(scratch(), "hold");
  const client = await connectRaw(await serve(agentWith({ RESTORE: "load", HOLD_LOAD: hold })));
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
  const client = await connectRaw(await serve(config));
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

test("connecting and loading a session 100 times starts no process and leaks no memory", async () => {
  const starts = join(scratch(), "starts");
  const gateway = await serve(agentWith({ STARTS: starts }), { env: MEMORY_PROBE });
  const staying = await connectRaw(gateway);
  const sessionId = await staying.newSession();
  await staying.run(sessionId, ["burst", 100, 1000]);
  await staying.call("session/close", { sessionId });
  // Each holds 100 KB of its own, so a connection that is kept shows as clearly as a replay that is.
  const hello = { _meta: { ballast: "x".repeat(100_000) } };
  const load = async (times) => {
    for (let time = 0; time < times; time++) {
      const passing = await connectRaw(gateway, { hello });
      staying.messages = [];
      await Promise.all([passing.load(sessionId), staying.load(sessionId)]);
      for (const client of [passing, staying]) expect(client.text(sessionId)).toHaveLength(100_000);
      await passing.http({ method: "DELETE" });
    }
    return heldMegabytes(gateway);
  };
  const warm = await load(10);
  expect((await load(100)) - warm).toBeLessThan(4);
  expect(pidsIn(starts)).toHaveLength(1);
});

test("a session does not keep the closed connection that prompted it in memory", async () => {
  const gateway = await serve(agentWith({}, { sessionsPerProcess: 50 }), { env: MEMORY_PROBE });
  const hello = { _meta: { ballast: "x".repeat(500_000) } };
  const owner = await connectRaw(gateway);
  const visit = async (times) => {
    for (let time = 0; time < times; time++) {
      const sessionId = await owner.newSession();
      const passing = await connectRaw(gateway, { hello });
      await passing.load(sessionId);
      await passing.run(sessionId, ["burst", 1]);
      await passing.http({ method: "DELETE" });
    }
    return heldMegabytes(gateway);
  };
  const warm = await visit(3);
  expect((await visit(30)) - warm).toBeLessThan(4);
});
