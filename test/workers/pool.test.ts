import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, test, vi } from "vitest";
import { refusal } from "../support/clients/client.ts";
import { connectRaw, RawClient } from "../support/clients/raw-client.ts";
import { CLI, scratch, scripted, serve, until } from "../support/gateway.ts";
import { exitOf, isRunning, pidsIn } from "../support/processes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

/** A gateway with one scripted agent, and the pids of the workers that it has started. */
async function serveAgent({ env, ...agent } = {}, config = {}, start = sharedGateway) {
  const file = join(scratch(), "starts");
  const agents = { scripted: scripted({ ...agent, env: { ...env, STARTS: file } }) };
  return Object.assign(await start({ agents, ...config }), { agents, starts: () => pidsIn(file) });
}

async function occupy(client, sessionId) {
  await client.start(sessionId, ["say", sessionId], ["waitForCancel"]);
  await client.said(sessionId);
}

test("a spare boots before any client, serves the first, and is replaced", async () => {
  const gateway = await serveAgent({ pool: { warm: 1 } }, {}, serve);
  await until(() => expect(gateway.starts()).toHaveLength(1));
  const client = await connectRaw(gateway, { hello: { clientCapabilities: { terminal: true } } });
  const { pid, received } = await client.report(await client.newSession());
  expect(pid).toBe(gateway.starts()[0]);
  expect(received).toMatchObject([
    { method: "initialize", params: { clientCapabilities: { terminal: true } } },
    { method: "session/new" },
  ]);
  await until(() => expect(gateway.starts()).toHaveLength(2));
});

test("a user who leaves the config gets no new spare", async () => {
  const tokens = TOKENS.slice(0, 2);
  const config = { auth: { tokens: TOKENS }, timeouts: { sweep: "20ms" } };
  const gateway = await serveAgent({ pool: { warm: 1 } }, config);
  const running = () => gateway.starts().filter(isRunning);
  await (await connectRaw(gateway, { token: "stranger" })).newSession();
  await until(() => expect(running()).toHaveLength(2));
  await gateway.reload({ ...config, agents: gateway.agents, auth: { tokens } });
  await until(() => expect(running()).toEqual([]));
  const owner = await connectRaw(gateway, { token: "owner" });
  const { pid } = await owner.report(await owner.newSession());
  expect(gateway.starts().indexOf(pid)).toBe(2);
});

test("two users who swap workspaces keep no worker that reaches the old one", async () => {
  const folders = [scratch(), scratch()];
  const auth = (order) => ({
    tokens: TOKENS.slice(1).map((user, index) => ({ ...user, workspace: order[index] })),
  });
  const gateway = await serveAgent({}, { auth: auth(folders) });
  const client = await connectRaw(gateway, { token: "owner" });
  const { pid } = await client.report(await client.newSession({ cwd: folders[0] }));
  await gateway.reload({ agents: gateway.agents, auth: auth(folders.toReversed()) });
  await until(() => expect(isRunning(pid)).toBe(false));
});

test.for([16, 3])(
  "spares are initialized ahead until a user's clients differ, in a pool of %i",
  async (maxProcesses) => {
    const greeted = join(scratch(), "greeted");
    const agent = { env: { GREETED: greeted }, pool: { warm: 1, maxProcesses } };
    const gateway = await serveAgent(agent, { timeouts: { sweep: "20ms" } });
    const visit = async (clientCapabilities) => {
      const client = await connectRaw(gateway, { hello: { clientCapabilities } });
      const { pid, received } = await client.report(await client.newSession());
      expect(received.map(({ method }) => method)).toEqual(["initialize", "session/new"]);
      expect(received[0].params.clientCapabilities).toEqual(clientCapabilities);
      return pid;
    };
    const greetedAs = (place) => vi.waitUntil(() => pidsIn(greeted)[place - 1], 20_000);
    await visit({ terminal: true });
    const ahead = await greetedAs(2);
    expect(await visit({ terminal: true })).toBe(ahead);

    const wrongGuess = await greetedAs(3);
    expect(await visit({})).not.toBe(wrongGuess);
    await until(() => expect(isRunning(wrongGuess)).toBe(false));
    await visit({});
    await visit({ terminal: true });
  },
);

test("sessions share a worker up to its limit, and only with the same cwd, servers and capabilities", async () => {
  const gateway = await serveAgent(
    { pool: { sessionsPerProcess: 2 } },
    { policy: { mcpUrls: ["https://docs.example.com/*"] } },
  );
  mkdirSync(join(gateway.workspace, "app"));
  const client = await connectRaw(gateway);
  const other = await connectRaw(gateway, { hello: { clientCapabilities: { terminal: true } } });
  const pidFor = async (who, params) => (await who.report(await who.newSession(params))).pid;
  const first = await pidFor(client);
  const mcpServers = [{ type: "http", name: "docs", url: "https://docs.example.com/mcp", headers: [] }];
  const apart = [
    await pidFor(client, { cwd: "app" }),
    await pidFor(client, { mcpServers }),
    await pidFor(other),
  ];
  expect(await pidFor(client)).toBe(first);
  expect(new Set([first, ...apart, await pidFor(client)]).size).toBe(5);
});

test("a shared worker is retired after its number of sessions", async () => {
  const gateway = await serveAgent({ pool: { sessionsPerProcess: 2, retireAfter: 3 } });
  const client = await connectRaw(gateway);
  const pids = [];
  while (pids.length < 4) {
    const sessionId = await client.newSession();
    pids.push((await client.report(sessionId)).pid);
    await client.call("session/close", { sessionId });
  }
  const [first, second] = gateway.starts();
  expect(pids).toEqual([first, first, first, second]);
  await exitOf(first);
});

test("users take turns in the queue, and a full queue turns away the one who has most in it", async () => {
  const gateway = await sharedUsers({
    agents: { scripted: scripted({ pool: { maxProcesses: 1, maxQueue: 4 } }) },
  });
  const owner = await connectRaw(gateway, { token: "owner" });
  const stranger = await connectRaw(gateway, { token: "stranger" });
  const running = await owner.newSession();
  await occupy(owner, running);
  const order = [];
  const ask = (client) =>
    client.newSession().then(
      () => order.push(client.token),
      (error) => order.push(`${client.token}: ${error.data.code}`),
    );
  const asked = [owner, owner, owner, owner, owner].map(ask);
  await until(() => expect(order).toHaveLength(1));
  asked.push(ask(stranger));
  await until(() => expect(order).toHaveLength(2));
  await owner.cancel(running);
  await Promise.all(asked);
  expect(order).toEqual([
    "owner: pool_exhausted",
    "owner: pool_exhausted",
    "owner",
    "stranger",
    "owner",
    "owner",
  ]);
});

describe("a pool's last worker", () => {
  const config = {
    agents: { scripted: scripted({ env: { RESTORE: "load" }, pool: { maxProcesses: 3, maxQueue: 0 } }) },
  };
  const ask = async (client, sessionId) => {
    const asked = client.all("session/request_permission").length;
    await client.start(sessionId, ["permission"]);
    await until(() => expect(client.all("session/request_permission")).toHaveLength(asked + 1));
  };
  const keptForOthers = { ...refusal("pool_exhausted"), message: expect.stringContaining("kept for other") };

  test("is kept for a user who has none at work", async () => {
    const gateway = await sharedUsers(config);
    const owner = await connectRaw(gateway, { token: "owner" });
    const stranger = await connectRaw(gateway, { token: "stranger" });
    const ops = await connectRaw(gateway, { token: "ops" });
    // While a worker stops, a request would wait for it.
    const twoAreLeft = () =>
      until(async () => {
        const { agents } = await (await gateway.fetch("/v2/agents", { token: "ops" })).json();
        expect(agents[0].pool.processes).toBe(2);
      });
    // Opened first, since a session that has a worker starts a turn without asking the pool.
    const sessions = [await owner.newSession(), await owner.newSession(), await owner.newSession()];
    await ask(owner, sessions[2]);
    await ask(owner, sessions[1]);
    await twoAreLeft();
    await expect(owner.run(sessions[0], ["say", "third"])).rejects.toMatchObject(keptForOthers);

    const theirs = await stranger.newSession();
    const { pid } = await stranger.report(theirs);
    await expect(owner.newSession()).rejects.toMatchObject(refusal("pool_exhausted"));
    expect((await stranger.report(theirs)).pid).toBe(pid);

    // Nor can two users take it between them.
    await owner.call("session/close", { sessionId: sessions[1] });
    await occupy(stranger, theirs);
    await twoAreLeft();
    await expect(stranger.newSession()).rejects.toMatchObject(keptForOthers);
    expect((await ops.run(await ops.newSession(), ["say", "mine"])).text).toBe("mine");
  });

  test("goes to the only user who may use the agent", async () => {
    const tokens = [
      { name: "owner", token: "owner" },
      { name: "metrics", token: "metrics", agents: [] },
    ];
    const owner = await connectRaw(await sharedGateway({ ...config, auth: { tokens } }), { token: "owner" });
    for (let held = 0; held < 3; held++) await ask(owner, await owner.newSession());
    await expect(owner.newSession()).rejects.toThrow("All 3 workers");
  });
});

test("a request that waits past timeouts.queue gets pool_exhausted", async () => {
  const gateway = await serveAgent({ pool: { maxProcesses: 1 } }, { timeouts: { queue: "200ms" } });
  const client = await connectRaw(gateway);
  await occupy(client, await client.newSession());
  await expect(client.newSession()).rejects.toMatchObject({
    ...refusal("pool_exhausted"),
    message: expect.stringContaining("agents.scripted.pool.maxProcesses"),
  });
  expect(gateway.starts()).toHaveLength(1);
});

test("a prompt that is cancelled while it waits for a worker never reaches the agent", async () => {
  const client = await connectRaw(await serveAgent({ env: { RESTORE: "load" }, pool: { maxProcesses: 1 } }));
  const waiting = await client.newSession();
  const running = await client.newSession();
  await occupy(client, running);
  const turn = await client.start(waiting, ["say", "never"]);
  await client.cancel(waiting);
  expect(await client.answerTo(turn)).toMatchObject({ result: { stopReason: "cancelled" } });
  await client.cancel(running);
  expect((await client.report(waiting)).prompts).toHaveLength(1);
});

test("an agent gets the variables that its config names, and none of the gateway's secrets", async () => {
  const agents = { scripted: scripted({ env: { OWN: "1" }, inheritEnv: ["PASSED"] }) };
  const gateway = await serve(
    { agents },
    { env: { PASSED: "2", OTHER: "hidden-1", ACP_GATEWAY_TOKEN: "hidden-2" } },
  );
  const client = await connectRaw(gateway, { token: "hidden-2" });
  const { env } = await client.report(await client.newSession());
  expect(env).toMatchObject({ OWN: "1", PASSED: "2", PATH: expect.any(String) });
  expect(JSON.stringify(env)).not.toContain("hidden-");
});

test("stray stdout is logged and skipped, and a flood of stderr blocks nothing", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const noise = [
    ["raw", 'Loading plugins\n\n{"level":"info"}\n[1]\nnull\r\n{"jsonrpc":\n'],
    ["stderr", "e".repeat(2 ** 20)],
  ];
  expect((await client.run(await client.newSession(), ["say", "a"], ...noise, ["say", "b"])).text).toBe("ab");
  await until(() =>
    expect(gateway.logs).toContainEqual(expect.objectContaining({ line: "Loading plugins" })),
  );
});

test.each([
  [
    "exits at once",
    { env: { FAULT: "exit-at-start" } },
    { exitCode: 3, stderr: "cannot start: the flux is missing" },
  ],
  ["exits at session/new", { env: { FAULT: "exit-at-new" } }, { exitCode: 4, stderr: "no session for you" }],
  ["is not installed", { command: "no-such-agent-program" }, {}],
  ["says nothing", { env: { FAULT: "silent" } }, { exitCode: null }, { timeouts: { start: "300ms" } }],
])("an agent that %s gives agent_exited, and leaves no session", async (_, agent, details, config = {}) => {
  const gateway = await serveAgent(agent, config);
  await expect(connectRaw(gateway).then((client) => client.newSession())).rejects.toMatchObject({
    data: { code: "agent_exited", ...details },
  });
  await gateway.reload({});
  expect(await (await connectRaw(gateway)).call("session/list")).toEqual({ sessions: [] });
});

describe.runIf(process.platform === "linux")("no process is left", () => {
  async function serveStubborn(env = { FAULT: "ignore-stop" }) {
    const gateway = await serveAgent({ env });
    const client = await connectRaw(gateway);
    const sessionId = await client.newSession();
    const daemon = Number((await client.run(sessionId, ["daemon"])).text);
    const pids = [...gateway.starts(), daemon];
    expect(pids.map(isRunning)).toEqual([true, true]);
    return { gateway, client, sessionId, pids };
  }

  test("when the gateway has stopped", async () => {
    const { gateway, pids } = await serveStubborn();
    expect(await gateway.stop()).toBe(0);
    expect(pids.filter(isRunning)).toEqual([]);
  });

  test("after the gateway is killed", async () => {
    const { gateway, pids } = await serveStubborn();
    await gateway.stop("SIGKILL");
    await Promise.all(pids.map(exitOf));
  });

  test("by the time that a killed gateway serves again", async () => {
    const { gateway, pids } = await serveStubborn();
    await gateway.restart("SIGKILL");
    expect(pids.filter(isRunning)).toEqual([]);
  });

  test("after its agent has died", async () => {
    const { client, sessionId, pids } = await serveStubborn({});
    await expect(client.run(sessionId, ["exit", 1])).rejects.toMatchObject(refusal("agent_exited"));
    await Promise.all(pids.map(exitOf));
  });
});

describe("the breaker", () => {
  const failureOf = (work) =>
    work.then(
      () => "none",
      (error) => error.data?.code ?? error.code,
    );

  test("opens after crashes in a row, and healthy sessions go on", async () => {
    const gateway = await serveAgent({}, { breaker: { failures: 2 } });
    const client = await connectRaw(gateway);
    const [healthy, crashing] = [await client.newSession(), await client.newSession()];
    const crash = () => failureOf(client.run(crashing, ["exit", 1]));
    expect(await crash()).toBe("agent_exited");
    await client.run(healthy, ["say", "a finished turn ends the row"]);
    expect([await crash(), await crash(), await crash()]).toEqual([
      "agent_exited",
      "agent_exited",
      "circuit_open",
    ]);
    const { data } = await client.newSession().catch((error) => error);
    expect(data.retryAfterMs).toBeGreaterThan(0);
    expect(gateway.starts()).toHaveLength(4);
    expect((await client.run(healthy, ["say", "fine"])).text).toBe("fine");
  });

  test("lets one trial through after breaker.reset, and closes when that starts", async () => {
    const broken = join(scratch(), "broken");
    writeFileSync(broken, "");
    const gateway = await serveAgent(
      { env: { BROKEN_WHILE: broken } },
      { breaker: { failures: 1, reset: "2s" } },
    );
    // Clients that differ, so that each needs a worker of its own.
    const attempt = (variant) =>
      failureOf(new RawClient(gateway).call("initialize", { clientCapabilities: { variant } }));
    expect(await attempt()).toBe("agent_exited");
    await until(async () => {
      const outcomes = await Promise.all([1, 2, 3].map(attempt));
      expect(outcomes.sort()).toEqual(["agent_exited", "circuit_open", "circuit_open"]);
    });
    expect(gateway.starts()).toHaveLength(2);
    rmSync(broken);
    await until(async () => expect(await attempt()).toBe("none"));
    const client = await connectRaw(gateway);
    await Promise.all([client.newSession(), client.newSession(), client.newSession()]);
  });

  test("opens for one user alone, and for all once several have failed in a row", async () => {
    const broken = join(scratch(), "broken");
    const gateway = await sharedUsers({
      agents: { scripted: scripted({ env: { BROKEN_WHILE: broken } }) },
      breaker: { failures: 2 },
    });
    const [owner, stranger, ops] = await Promise.all(
      ["owner", "stranger", "ops"].map((token) => connectRaw(gateway, { token })),
    );
    const state = async () =>
      (await (await gateway.fetch("/v2/agents", { token: "ops" })).json()).agents[0].breaker.state;
    const crashing = await owner.newSession();
    const crash = () => failureOf(owner.run(crashing, ["exit", 1]));
    expect([await crash(), await crash(), await crash()]).toEqual([
      "agent_exited",
      "agent_exited",
      "circuit_open",
    ]);
    expect(await state()).toBe("closed");
    for (const other of [stranger, ops]) await other.run(await other.newSession(), ["say", "fine"]);
    expect(await crash()).toBe("circuit_open");
    const seenBy = async (token) => (await (await gateway.fetch("/v2/agents", { token })).json()).agents[0];
    expect((await seenBy("ops")).userBreakers).toEqual([
      { user: gateway.nameOf("owner"), state: "open", retryAfterMs: expect.any(Number) },
    ]);
    expect(await seenBy("stranger")).not.toHaveProperty("userBreakers");
    const env = { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "ops" };
    const { stdout } = await execa(process.execPath, [CLI, "status"], { env });
    expect(stdout).toContain(`is open for ${gateway.nameOf("owner")}.`);

    writeFileSync(broken, "");
    const outcomes = [];
    for (const other of [stranger, ops, stranger]) outcomes.push(await failureOf(other.newSession()));
    expect(outcomes).toEqual(["agent_exited", "agent_exited", "circuit_open"]);
    expect(await state()).toBe("open");
  });

  test("does not count a user's own errors", async () => {
    const client = await connectRaw(
      await serveAgent({ env: { FAULT: "needs-sign-in" } }, { breaker: { failures: 1 } }),
    );
    expect([await failureOf(client.newSession()), await failureOf(client.newSession())]).toEqual([
      -32000, -32000,
    ]);
    await client.call("authenticate", { methodId: "key" });
    expect(
      await failureOf(client.run(await client.newSession(), ["fail", { code: 400, message: "Bad" }])),
    ).toBe(400);
    expect(await failureOf(client.newSession())).toBe("none");
  });

  test("stops spares that die from starting in a loop", async () => {
    const agent = { env: { FAULT: "exit-at-start" }, pool: { warm: 1 } };
    const gateway = await serveAgent(agent, { breaker: { failures: 2 }, timeouts: { sweep: "20ms" } });
    await until(() => expect(gateway.logs.filter(({ msg }) => /^worker failed/.test(msg))).toHaveLength(2));
    // Starting another gateway takes many sweeps' time.
    await serve();
    expect(gateway.starts()).toHaveLength(2);
  });
});
