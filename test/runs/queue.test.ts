import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { QueueLimit } from "../../src/runs/queue-limit.ts";
import { queuedRunOf } from "../../src/runs/request.ts";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { RunQueueTable } from "../../src/store/tables/run-queue.ts";
import { script } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import {
  allDone,
  gateIn,
  listRuns,
  postRun,
  queueRun,
  runWhen,
  sessionsOf,
} from "../support/clients/runs.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const poolOf = (maxProcesses, more = {}) => ({
  agents: { scripted: scripted({ pool: { maxProcesses }, ...more }) },
});
const linesOf = (file) => readFileSync(file, "utf8").trim().split("\n");
const inTurn = (gateway, count, token) =>
  until(async () =>
    expect((await sessionsOf(gateway, token)).filter(({ state }) => state === "running")).toHaveLength(count),
  );
const poolStatus = async (gateway, token) =>
  (await (await gateway.fetch("/v2/agents", { token })).json()).agents[0].pool;

test("a batch far larger than the pool succeeds whole, with one start of the agent for each run", async () => {
  const starts = join(scratch(), "starts");
  const agents = { scripted: scripted({ env: { STARTS: starts }, pool: { maxProcesses: 4, maxQueue: 0 } }) };
  const gateway = await sharedGateway({ agents });
  const gate = gateIn(gateway.folder);
  const waits = async () =>
    Number(
      /run_wait_seconds_count\{agent="scripted"\} (\d+)/.exec(
        await (await gateway.fetch("/metrics")).text(),
      )?.[1] ?? 0,
    );
  const waitsBefore = await waits();
  const ids = await Promise.all(
    Array.from({ length: 24 }, () => queueRun(gateway, { prompt: script(gate.step) })),
  );
  await inTurn(gateway, 4);
  const { runs } = await listRuns(gateway);
  expect(runs.filter(({ phase }) => phase === "queued")).toHaveLength(20);
  expect(await sessionsOf(gateway)).toHaveLength(4);
  expect(await (await gateway.fetch("/metrics")).text()).toContain(
    'acp_gateway_runs_queued{agent="scripted"} 20',
  );

  gate.open();
  const done = await allDone(gateway, 24);
  expect(new Set(done.map(({ results }) => results[0].outcome))).toEqual(new Set(["succeeded"]));
  expect(linesOf(starts)).toHaveLength(24);
  const ended = () => gateway.logs.filter(({ msg }) => msg === "run ended").map(({ run }) => run);
  await until(() => expect(ended().sort()).toEqual(ids.sort()));
  expect(await waits()).toBe(waitsBefore + 24);
});

test("a person in a chat goes before all runs, and then users take turns", async () => {
  const gateway = await sharedUsers(poolOf(1));
  const order = join(gateway.folder, "order");
  const mark = (name) => script(["shell", `echo ${name} >> ${order}`]);
  const gate = gateIn(gateway.folder);
  const person = await connectRaw(gateway, { token: "ops" });
  const sessionId = await person.newSession();
  await queueRun(gateway, { prompt: script(gate.step) }, "owner");
  await inTurn(gateway, 1, "owner");
  for (const name of ["a1", "a2", "a3"]) await queueRun(gateway, { prompt: mark(name) }, "owner");
  for (const name of ["b1", "b2"]) await queueRun(gateway, { prompt: mark(name) }, "stranger");
  await person.start(sessionId, ["shell", `echo chat >> ${order}`]);
  await until(async () => expect(await poolStatus(gateway, "ops")).toMatchObject({ queued: 1 }));
  gate.open();
  await allDone(gateway, 6, "ops");
  expect(linesOf(order)).toEqual(["chat", "b1", "a1", "b2", "a2", "a3"]);
});

test("one user's runs leave a worker for another user, and hold up no run for another agent", async () => {
  const gateway = await sharedUsers({ agents: { ...poolOf(3).agents, other: scripted() } });
  const gate = gateIn(gateway.folder);
  for (let count = 0; count < 4; count++) await queueRun(gateway, { prompt: script(gate.step) }, "owner");
  await inTurn(gateway, 2, "owner");
  const succeeded = { results: [{ outcome: "succeeded" }] };
  expect(await postRun(gateway, { prompt: "x" }, {}, { token: "stranger" })).toMatchObject(succeeded);
  expect(await postRun(gateway, { prompt: "x", agents: ["other"] }, {}, { token: "owner" })).toMatchObject(
    succeeded,
  );
  await inTurn(gateway, 2, "owner");
  gate.open();
  await allDone(gateway, 5, "owner");
});

test("a batch leaves a worker for its own user's chat, and a run that is too large for the rest blocks nobody", async () => {
  const gateway = await sharedUsers(poolOf(5));
  const gate = gateIn(gateway.folder);
  const person = await connectRaw(gateway, { token: "owner" });
  for (let count = 0; count < 5; count++) await queueRun(gateway, { prompt: script(gate.step) }, "owner");
  await inTurn(gateway, 3, "owner");
  await person.start(await person.newSession(), ["say", "chatting"], ["waitForCancel"]);
  await person.said("chatting");
  await queueRun(gateway, { prompt: "x", agents: Array(5).fill("scripted") }, "owner");
  gate.open();
  const { results } = await postRun(gateway, { prompt: "x" }, {}, { token: "stranger" });
  const outcomes = [...results, ...(await allDone(gateway, 6, "owner")).flatMap((run) => run.results)].map(
    ({ outcome }) => outcome,
  );
  expect(outcomes).toEqual(Array(11).fill("succeeded"));
});

test("a shutdown puts back a run whose agent is still starting, since nothing has been done", async () => {
  const hold = join(scratch(), "starts");
  const gateway = await serve({
    ...poolOf(1, { env: { FAULT: "silent", STARTS: hold } }),
    timeouts: { drain: "1ms" },
  });
  const id = await queueRun(gateway, { prompt: "x" });
  await until(() => linesOf(hold));
  gateway.configure(poolOf(1));
  await gateway.restart();
  await runWhen(gateway, id, { results: [{ outcome: "succeeded" }] });
});

test("a run with more agents than the pool has workers has them take turns, with no limit on that wait", async () => {
  const gateway = await sharedGateway({ ...poolOf(2), timeouts: { queue: "1ms" } });
  const { results } = await postRun(gateway, { prompt: "x", agents: Array(3).fill("scripted") });
  expect(results.map(({ outcome }) => outcome)).toEqual(Array(3).fill("succeeded"));
});

test("a waiting run is cancelled by its id or when its caller leaves, and its time starts when it does", async () => {
  const gateway = await sharedGateway(poolOf(1));
  const gate = gateIn(gateway.folder);
  await queueRun(gateway, { prompt: script(gate.step) });
  await inTurn(gateway, 1);
  const brief = await queueRun(gateway, { prompt: "x", timeoutMs: 1 });
  const unwanted = await queueRun(gateway, { prompt: "x" });
  const leave = new AbortController();
  postRun(gateway, { prompt: "x" }, {}, { signal: leave.signal }).catch(() => {});
  const [left] = await until(async () => {
    const { runs } = await listRuns(gateway);
    expect(runs).toHaveLength(4);
    return runs.filter(({ id, phase }) => phase === "queued" && ![brief, unwanted].includes(id));
  });
  leave.abort();
  await gateway.fetch(`/v2/runs/${unwanted}/cancel`, { method: "POST" });
  for (const id of [unwanted, left.id])
    expect(await runWhen(gateway, id, { results: [{ outcome: "cancelled" }] })).not.toHaveProperty(
      "startedAt",
    );
  await runWhen(gateway, brief, { phase: "queued", results: [{ durationMs: 0 }] });
  gate.open();
  await runWhen(gateway, brief, { results: [{ error: { code: "timed_out" } }] });
});

test("a run's user, budget and repository are checked again when it leaves the queue", async () => {
  const { url, token } = await gitServer({ "a.txt": "a\n" });
  const configWith = (tokens, app) => ({
    ...poolOf(1),
    auth: { tokens },
    repositories: { app: { url, token, ...app } },
  });
  const spender = { name: "spender", token: "spender" };
  const gateway = await sharedUsers(configWith([...TOKENS, spender]));
  const gate = gateIn(gateway.folder);
  await queueRun(gateway, { prompt: script(gate.step) }, "ops");
  await inTurn(gateway, 1, "ops");
  const ids = {};
  for (const user of ["owner", "stranger", "spender"])
    ids[user] = await queueRun(gateway, { prompt: "x", repository: "app" }, user);
  const left = [TOKENS[0], TOKENS[1], { ...spender, budget: { tokens: 0, per: "day" } }];
  await gateway.reload(configWith(left, { users: [gateway.nameOf("spender")] }));
  gate.open();
  const codes = { owner: "unknown_repository", stranger: "policy_denied", spender: "budget_exceeded" };
  for (const [user, code] of Object.entries(codes))
    await runWhen(
      gateway,
      ids[user],
      { results: [{ outcome: "failed", error: { code } }] },
      { token: "ops" },
    );
  expect(await sessionsOf(gateway, "ops")).toHaveLength(1);
});

test("while an agent's circuit is open its runs wait, unless their caller does", async () => {
  const broken = join(scratch(), "broken");
  writeFileSync(broken, "");
  const config = { ...poolOf(1, { env: { BROKEN_WHILE: broken } }), breaker: { failures: 1, reset: "1h" } };
  const gateway = await sharedGateway(config);
  const [first, second] = [
    await queueRun(gateway, { prompt: "x" }),
    await queueRun(gateway, { prompt: "x" }),
  ];
  await runWhen(gateway, first, { results: [{ error: { code: "agent_exited" } }] });
  expect(await postRun(gateway, { prompt: "x" })).toMatchObject({
    results: [{ error: { code: "circuit_open" } }],
  });
  await runWhen(gateway, second, { phase: "queued" });
  rmSync(broken);
  await gateway.reload({ ...config, ...poolOf(1) });
  await runWhen(gateway, second, { results: [{ outcome: "succeeded" }] });
});

test.each(["SIGKILL", "SIGTERM"])(
  "after a %s, the runs that waited go on, unless their caller waited too",
  async (signal) => {
    const gateway = await serve({ ...poolOf(1), timeouts: { drain: "1ms" } });
    const cut = await queueRun(gateway, { prompt: script(["hang"]) });
    await inTurn(gateway, 1);
    const waiting = await queueRun(gateway, { prompt: "nul \0 too" });
    const keyed = () => postRun(gateway, { prompt: "keyed" }, { "idempotency-key": "7" });
    const callers = Promise.allSettled([keyed(), postRun(gateway, { prompt: "plain" })]);
    await until(async () => expect((await listRuns(gateway)).runs).toHaveLength(4));
    await gateway.restart(signal);
    await callers;

    await runWhen(gateway, cut, { results: [{ error: { code: "turn_interrupted" } }] });
    await runWhen(gateway, waiting, { results: [{ outcome: "succeeded", text: "nul \0 too" }] });
    expect(await keyed()).toMatchObject({ results: [{ text: "keyed" }] });
    const codes = (await allDone(gateway, 4)).map(({ results }) => results[0].error?.code);
    expect(codes.filter((code) => code === "shutting_down")).toHaveLength(1);
    expect(await sessionsOf(gateway)).toHaveLength(3);
  },
);

test("runs are listed by user, repository, outcome and time, in pages", async () => {
  const { url, token } = await gitServer({ "a.txt": "a\n" });
  const gateway = await sharedUsers({ repositories: { app: { url, token, verify: "false" } } });
  const run = async (user, json) => (await postRun(gateway, json, {}, { token: user })).id;
  const plain = await run("owner", { prompt: "private" });
  const mixed = await run("owner", { prompt: "x", agents: ["scripted", "nobody"] });
  const since = new Date().toISOString();
  const task = await run("stranger", { prompt: script(["shell", "touch new"]), repository: "app" });
  const ids = async (query, user = "ops") => (await listRuns(gateway, query, user)).runs.map(({ id }) => id);
  const owner = gateway.nameOf("owner");

  expect(await ids({}, "owner")).toEqual([mixed, plain]);
  expect(await ids({ user: owner }, "stranger")).toEqual([]);
  expect(await ids({ user: owner, outcome: "succeeded" })).toEqual([mixed, plain]);
  expect(await ids({ user: owner, outcome: "failed" })).toEqual([mixed]);
  expect(await ids({ outcome: "failed" }, "stranger")).toEqual([]);
  expect(await ids({ outcome: "verify_failed", repository: "app" }, "stranger")).toEqual([task]);
  expect(await ids({ repository: "app" }, "owner")).toEqual([]);
  expect(await ids({ since })).toEqual([task]);
  const { nextCursor: cursor } = await listRuns(gateway, { limit: 1 }, "owner");
  expect(await listRuns(gateway, { limit: 1, cursor }, "owner")).toEqual({
    runs: [
      expect.objectContaining({ id: plain, user: owner, results: [expect.objectContaining({ text: "" })] }),
    ],
  });
  for (const query of [{ cursor: "7" }, { outcome: "fine" }, { since: "today" }])
    expect(await listRuns(gateway, query, "ops")).toMatchObject({ status: 400 });
});

test("a user's queue takes 10,000 runs, and has room again when one leaves", async () => {
  const db = new SqliteDatabase(scratch());
  onTestFinished(() => db.close());
  const table = new RunQueueTable(db);
  const limit = new QueueLimit(table);
  const runOf = (owner) => queuedRunOf({}, owner, { request: { agents: [], prompt: "x" } });
  const runs = Array.from({ length: 9999 }, () => runOf("full"));
  await db.write(...runs.flatMap((run) => table.insertions(run)));
  await limit.admit("full", 10);
  await table.add(runOf("full"));
  await expect(limit.admit("full", 10)).rejects.toMatchObject({ reason: "quota_exceeded" });
  await limit.admit("other", 10);
  await expect(limit.admit("other", 2 ** 30 + 1)).rejects.toMatchObject({ reason: "quota_exceeded" });
  const [head, ...others] = await table.heads();
  expect([head.id, others]).toEqual([runs[0].id, []]);
  expect(await Promise.all([table.take(head), table.take(head)])).toMatchObject([{ epoch: 1 }, undefined]);
  await limit.admit("full", 10);
});
