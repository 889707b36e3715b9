import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createParser } from "eventsource-parser";
import { expect, test } from "vitest";
import { connect, counted, script } from "../support/clients/client.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

const AGENTS = {
  first: scripted(),
  broken: scripted({ env: { FAULT: "exit-at-start" } }),
  second: scripted(),
};
const run = async (gateway, json, init) =>
  (await (await gateway.fetch("/v2/runs", { json, ...init })).json()).results;
const states = async (gateway, token) =>
  (await (await gateway.fetch("/v2/sessions", { token })).json()).sessions.map(({ state }) => state);

test("results keep the order asked for, a failure spoils no other, and the workers are freed", async () => {
  const gateway = await sharedGateway({ agents: AGENTS });
  const results = await run(gateway, { agents: ["second", "broken", "nobody", "first"], prompt: "hello" });
  expect(results).toMatchObject([
    { agent: "second", text: "hello", stopReason: "end_turn", durationMs: expect.any(Number) },
    {
      agent: "broken",
      text: "",
      stopReason: null,
      error: { code: "agent_exited", message: expect.stringContaining("flux") },
    },
    { agent: "nobody", error: { code: "unknown_agent" } },
    { agent: "first", text: "hello", stopReason: "end_turn" },
  ]);
  await until(async () => {
    const { agents } = await (await gateway.fetch("/v2/agents")).json();
    expect(agents.map(({ pool }) => pool.processes)).toEqual([0, 0, 0]);
  });

  const client = await connect(gateway);
  await client.load(results[0].sessionId);
  expect(client.text(results[0].sessionId)).toBe("hello");
});

test("what policy would ask is rejected and listed, and is not put down to the user", async () => {
  const gateway = await sharedUsers({ policy: { rules: [{ command: "ls", action: "allow" }] } });
  const command = (line) => ["permission", { title: line, rawInput: { command: line } }];
  const [result] = await run(gateway, { prompt: script(command("ls"), command("make")) }, { token: "owner" });
  expect(result).toMatchObject({ agent: "scripted", text: "allow_oncereject_once", stopReason: "end_turn" });
  expect(result.rejected).toEqual([
    { title: "make", kind: "execute", by: "unattended", rule: expect.any(String) },
  ]);
  await until(async () =>
    expect((await gateway.audit("owner")).records[0]).toMatchObject({ decision: "deny", by: "unattended" }),
  );

  const [outside] = await run(
    gateway,
    { prompt: "x", cwd: gateway.workspaceOf("owner") },
    { token: "stranger" },
  );
  expect(outside.error.code).toBe("path_denied");
});

test("a run that is out of time is cancelled, also while its agent starts", async () => {
  const gateway = await sharedGateway({
    agents: { slow: scripted(), silent: scripted({ env: { FAULT: "silent" } }) },
  });
  const results = await run(gateway, {
    agents: ["slow", "silent"],
    prompt: script(["waitForCancel"]),
    timeoutMs: 1500,
  });
  const timedOut = { stopReason: "cancelled", error: { code: "timed_out" } };
  expect(results).toMatchObject([timedOut, timedOut]);
});

test("a run that is out of time, and is then cut short by a shutdown, is reported as interrupted", async () => {
  const gateway = await serve({ timeouts: { drain: "100ms", cancel: "1m" } });
  const cancelled = join(gateway.folder, "cancelled");
  const [{ sessionId }] = await run(gateway, { prompt: "x" });
  // A run that names its session leaves the agent started, so the time cannot run out before the prompt is sent.
  await run(gateway, { sessionId, prompt: "x" });
  const prompt = script(["waitForCancel"], ["shell", `touch ${cancelled}`, "/"], ["hang"]);
  const results = run(gateway, { sessionId, prompt, timeoutMs: 2000 });
  await until(() => expect(existsSync(cancelled)).toBe(true));
  await gateway.stop();
  expect(await results).toMatchObject([{ error: { code: "turn_interrupted" } }]);
});

test("a run is cancelled when its caller leaves, or loses their token", async () => {
  const gateway = await sharedUsers();
  const prompt = script(["waitForCancel"]);
  const leave = new AbortController();
  const left = run(gateway, { prompt }, { token: "owner", signal: leave.signal }).catch(({ name }) => name);
  const revoked = run(gateway, { prompt }, { token: "stranger" }).catch(({ name }) => name);
  await until(async () => expect(await states(gateway, "ops")).toEqual(["running", "running"]));
  leave.abort();
  await gateway.reload({
    auth: { tokens: ["ops", "owner"].map((name) => ({ name, token: name, admin: true })) },
  });
  expect([await left, await revoked]).toEqual(["AbortError", "TypeError"]);
  await until(async () => expect(await states(gateway, "ops")).toEqual(["idle", "idle"]));
});

test("progress comes as events while the turn runs, and whole for a caller that stalls", async () => {
  const gateway = await sharedGateway({ agents: AGENTS });
  const proxy = await tcpProxy(gateway);
  const gate = join(gateway.folder, "go");
  const prompt = script(["say", "start"], ["waitForFile", gate], ["burst", 30_000, 40]);
  const response = await fetch(`${proxy.url}/v2/runs`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${gateway.token}`,
      "content-type": "application/json",
      accept: "text/event-stream",
    },
    body: JSON.stringify({ agents: ["first", "second"], prompt }),
  });
  const events = [];
  const parser = createParser({ onEvent: ({ event, data }) => events.push({ event, ...JSON.parse(data) }) });
  const ended = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeTo(new WritableStream({ write: parser.feed }));
  await until(() => expect(events.map(({ event }) => event)).toEqual(["run", "update", "update"]));
  proxy.stall();
  writeFileSync(gate, "");
  await until(async () => expect(await states(gateway)).toEqual(["idle", "idle"]));
  proxy.resume();
  await ended;

  const text = `start${counted(30_000, 40)}`;
  for (const [index, agent] of ["first", "second"].entries()) {
    const own = events.filter((event) => event.index === index);
    expect(
      own
        .slice(0, -1)
        .map(({ update }) => update.content.text)
        .join(""),
    ).toBe(text);
    expect(own.at(-1)).toMatchObject({ event: "result", agent, text });
  }
  expect(events.at(-1)).toMatchObject({ event: "done", results: [{ agent: "first" }, { agent: "second" }] });
});

test("a bad body is refused with its cause", async () => {
  const gateway = await sharedGateway();
  const deep = JSON.parse(`${"[".repeat(300)}${"]".repeat(300)}`);
  for (const [json, cause] of [
    [{}, "prompt"],
    [{ prompt: "x", agents: [] }, "agents"],
    [{ prompt: "x", agent: "mock" }, "agent"],
    [{ prompt: "x", timeoutMs: "1s" }, "timeoutMs"],
    [{ prompt: [{ type: "text", deep }] }, "nested"],
  ])
    expect((await (await gateway.fetch("/v2/runs", { json })).json()).detail).toContain(cause);
});
