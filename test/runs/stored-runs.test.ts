import { writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { expect, onTestFinished, test } from "vitest";
import { isCallbackAllowed } from "../../src/config/callbacks-schema.ts";
import { queuedRunOf } from "../../src/runs/request.ts";
import { sql } from "../../src/store/sql.ts";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { RunQueueTable } from "../../src/store/tables/run-queue.ts";
import { RunTable } from "../../src/store/tables/runs.ts";
import { script } from "../support/clients/client.ts";
import { ASYNC, postRun, runWhen, sessionsOf } from "../support/clients/runs.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { receiver } from "../support/servers/receiver.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

const KEY = { "idempotency-key": "build-7" };
const QUICK = { timeouts: { sweep: "50ms" } };
const owner = { token: "owner" };
const isRunning = (gateway, token) =>
  until(async () => expect(await sessionsOf(gateway, token)).toMatchObject([{ state: "running" }]));

test("an async run is read and cancelled by its id, by its owner or an admin only", async () => {
  const gateway = await sharedUsers();
  const json = { prompt: script(["say", "so far"], ["waitForCancel"]) };
  const response = await gateway.fetch("/v2/runs", {
    json,
    headers: { prefer: "wait=0, Respond-Async" },
    ...owner,
  });
  const { id, state } = await response.json();
  expect([response.status, response.headers.get("location"), state]).toEqual([
    202,
    `/v2/runs/${id}`,
    "running",
  ]);
  const waiting = { agent: "scripted", sessionId: expect.any(String), stopReason: null };
  await runWhen(gateway, id, { state: "running", results: [waiting] }, owner);
  await isRunning(gateway, "owner");

  const cancel = (token) => gateway.fetch(`/v2/runs/${id}/cancel`, { method: "POST", token });
  await runWhen(gateway, id, { code: "run_not_found" }, { token: "stranger" });
  await runWhen(gateway, "%00", { code: "run_not_found" }, owner);
  expect([(await cancel("stranger")).status, (await cancel("ops")).status]).toEqual([404, 204]);
  await runWhen(
    gateway,
    id,
    { state: "done", results: [{ text: "so far", stopReason: "cancelled" }] },
    owner,
  );
  expect((await gateway.audit("owner")).records).toMatchObject([{ rule: "admin", subject: { run: id } }]);
});

test("a key joins its run, which outlives its caller, and is one user's and one body's", async () => {
  const gateway = await sharedUsers();
  const gate = join(gateway.folder, "go");
  const prompt = script(["waitForFile", gate], ["say", "once"]);
  const leave = new AbortController();
  const send = (init) => postRun(gateway, { prompt, timeoutMs: 60_000 }, KEY, { ...owner, ...init });
  const left = Promise.allSettled([1, 2, 3].map(() => send({ signal: leave.signal })));
  await isRunning(gateway, "owner");
  leave.abort();
  await left;
  const joined = send();
  writeFileSync(gate, "");
  const first = await joined;
  expect(first).toMatchObject({ state: "done", results: [{ text: "once", stopReason: "end_turn" }] });
  const quoted = { "idempotency-key": '"build-7"' };
  expect(await postRun(gateway, { timeoutMs: 60_000, prompt }, quoted, owner)).toEqual(first);
  expect(await postRun(gateway, { prompt: "other" }, KEY, owner)).toMatchObject({
    status: 422,
    code: "idempotency_key_reused",
  });
  expect(await sessionsOf(gateway, "owner")).toMatchObject([{ turns: 1 }]);
  expect((await send({ token: "stranger" })).id).not.toBe(first.id);
  for (const key of ["", "x".repeat(256)])
    expect((await postRun(gateway, { prompt }, { "idempotency-key": key }, owner)).status).toBe(400);
});

test("deleting a session deletes what its run said, and the key still does nothing twice", async () => {
  const gateway = await sharedGateway();
  const { id, results } = await postRun(gateway, { prompt: "private" }, KEY);
  await gateway.fetch(`/v2/sessions/${results[0].sessionId}`, { method: "DELETE" });
  expect(await postRun(gateway, { prompt: "private" }, KEY)).toMatchObject({
    id,
    results: [{ text: "", truncated: true, stopReason: "end_turn" }],
  });
  expect(await sessionsOf(gateway)).toEqual([]);
});

test("a run goes on with a session, sets its model, and can leave its questions to /v2/approvals", async () => {
  const gateway = await sharedGateway();
  const [{ sessionId }] = (await postRun(gateway, { prompt: "first" })).results;
  const prompt = script(["permission"], ["report"]);
  const running = postRun(gateway, { prompt, sessionId, model: "large", approvals: "wait" });
  const [approval] = await until(async () => {
    const { approvals } = await (await gateway.fetch("/v2/approvals")).json();
    expect(approvals).toMatchObject([{ sessionId }]);
    return approvals;
  });
  const { results: clash } = await postRun(gateway, { prompt: "meanwhile", sessionId });
  expect(clash).toMatchObject([{ error: { code: "session_busy" } }]);
  await gateway.fetch(`/v2/approvals/${approval.id}`, { json: { optionId: "allow_once" } });
  const [result] = (await running).results;
  expect(result).toMatchObject({ sessionId, stopReason: "end_turn", rejected: [] });
  expect(JSON.parse(result.text.replace(/^allow_once/, ""))).toMatchObject({ model: "large" });

  const [refused] = (await postRun(gateway, { agents: ["mock"], prompt: "x", model: "tiny" })).results;
  expect(refused.error).toEqual({
    code: "invalid_params",
    message: expect.stringContaining('the model "tiny"'),
  });
  expect(await postRun(gateway, { prompt, sessionId, cwd: "x" })).toMatchObject({ status: 400 });
  expect(await postRun(gateway, { prompt, sessionId: "gone" })).toMatchObject({ status: 404 });
});

test("a callback is signed, follows no redirect, is tried again, and is given up at a 410", async () => {
  const hooks = await receiver(302, 204, 410);
  const gateway = await sharedGateway({ ...hooks.config, ...QUICK });
  const body = { prompt: "héllo", callbackUrl: `${hooks.url}/ci?job=1` };
  const { id } = await postRun(gateway, body, ASYNC);
  const { callback: _, ...data } = await runWhen(gateway, id, {
    callback: "delivered",
    results: [{ text: "héllo" }],
  });
  const payload = { type: "run.done", timestamp: expect.any(String), data };
  expect(hooks.calls).toEqual(
    [0, 1].map(() => ({ path: "/hooks/ci?job=1", id, body: expect.any(String), payload })),
  );

  await runWhen(gateway, (await postRun(gateway, body)).id, { callback: "failed" });
  expect(hooks.calls).toHaveLength(3);
  const refused = await postRun(gateway, { ...body, callbackUrl: `${hooks.url}-other` });
  expect(refused).toMatchObject({ status: 403, detail: expect.stringContaining("callbacks.urls") });
});

test("a callback waits for its Retry-After, in seconds or as a date, within bounds", async () => {
  const [hour, day] = [3_600_000, 86_400_000];
  const slowClock = "Sun, 06 Nov 1994 08:00:00 GMT";
  const cases = [
    [429, { "retry-after": "3600" }, hour],
    [503, { "retry-after": "Sun, 06 Nov 1994 10:00:00 GMT", date: slowClock }, 2 * hour],
    [503, { "retry-after": "Sun Nov  6 11:00:00 1994", date: slowClock }, 3 * hour],
    [503, { "retry-after": "9".repeat(400) }, 3 * day],
  ];
  const useless = ["0", "-5", "soon 2099", slowClock].map((value) => [503, { "retry-after": value }]);
  const hooks = await receiver(
    ...[...cases, ...useless].map(([status, headers]) => () => [status, headers]),
  );
  const gateway = await sharedGateway({ ...hooks.config, ...QUICK });
  const db = new Sqlite(join(gateway.dataDir, "gateway.db"));
  onTestFinished(() => void db.close());
  const run = async () => (await postRun(gateway, { prompt: "hi", callbackUrl: hooks.url })).id;
  for (const [, , wait] of cases) {
    const start = Date.now();
    const id = await run();
    await until(() => expect(gateway.logs).toContainEqual(expect.objectContaining({ run: id, attempt: 1 })));
    const [{ at }] = db.prepare("select callback_at as at from runs where id = ?").all(id);
    expect(at).toBeGreaterThanOrEqual(start + wait);
    expect(at).toBeLessThanOrEqual(Date.now() + wait);
  }
  for (const id of await Promise.all(useless.map(run))) await runWhen(gateway, id, { callback: "delivered" });
  expect(hooks.calls).toHaveLength(cases.length + 2 * useless.length);
});

test.each([
  ["https://ci.example.com/hooks", true],
  ["https://CI.example.com:443/hooks/a/b?c=d", true],
  ["https://a.bots.example.com/any", true],
  ["https://ci.example.com/hooks-other", false],
  ["https://ci.example.com/hooks/../admin", false],
  ["https://ci.example.com/hooks/%2e%2e/admin", false],
  ["https://ci.example.com/hooks/..%2Fadmin", false],
  ["https://ci.example.com:8443/hooks", false],
  ["http://ci.example.com/hooks", false],
  ["https://ci.example.com.example.org/hooks", false],
  ["https://ci.example.com@example.org/hooks", false],
  ["https://example.org/.bots.example.com/", false],
  ["hooks", false],
])("callbacks.urls allows %s: %s", (url, isAllowed) => {
  const urls = ["https://ci.example.com/hooks/", "https://*.bots.example.com"];
  expect(isCallbackAllowed({ urls }, url)).toBe(isAllowed);
});

test("after kill -9 a run is done or interrupted, is not run again, and its callback still comes", async () => {
  // The retry must not be under way at the kill.
  const hooks = await receiver(() => [503, { "retry-after": "5" }]);
  const gateway = await serve({ ...hooks.config, ...QUICK });
  const cut = { prompt: script(["hang"]), callbackUrl: hooks.url };
  const whole = { prompt: "whole", callbackUrl: hooks.url };
  const otherKey = { "idempotency-key": "cut" };
  const { id } = await postRun(gateway, cut, { ...ASYNC, ...otherKey });
  await isRunning(gateway);
  const before = await postRun(gateway, whole, KEY);
  await until(() => expect(gateway.stderr).toContain("a callback failed"));
  await gateway.restart("SIGKILL");

  expect(await postRun(gateway, whole, KEY)).toMatchObject(before);
  expect(await postRun(gateway, cut, otherKey)).toMatchObject({
    id,
    state: "done",
    results: [{ sessionId: expect.any(String), error: { code: "turn_interrupted" } }],
  });
  for (const each of [id, before.id]) await runWhen(gateway, each, { callback: "delivered" });
  expect(hooks.calls.map((call) => call.payload.data.id).sort()).toEqual([id, before.id, before.id].sort());
  expect((await sessionsOf(gateway)).map(({ turns }) => turns)).toEqual([1, 1]);

  const gate = join(gateway.folder, "go");
  const drained = await postRun(
    gateway,
    { prompt: script(["waitForFile", gate], ["say", "in time"]) },
    ASYNC,
  );
  await until(async () => expect((await sessionsOf(gateway))[0].state).toBe("running"));
  const restarted = gateway.restart();
  await until(async () => expect((await gateway.fetch("/v2/ready")).status).toBe(503));
  writeFileSync(gate, "");
  await restarted;
  await runWhen(gateway, drained.id, { results: [{ text: "in time", stopReason: "end_turn" }] });
});

test("old runs go, and a user's oldest results and runs make room for their newest", async () => {
  const db = new SqliteDatabase(scratch());
  onTestFinished(() => db.close());
  const [table, queue] = [new RunTable(db), new RunQueueTable(db)];
  for (const [at, id] of ["a1", "b1", "a2", "a3", "a4", "a5"].entries()) {
    const request = { agents: [], prompt: "x" };
    await queue.add({ ...queuedRunOf({}, id[0], { request }), id });
    if (id === "a5") break;
    const results = [{ position: 0, sessionId: null, result: "x".repeat(10) }];
    await queue.save({ id, epoch: 0 }, { summaries: "[]", results });
    await db.write(
      sql`update runs set state = 'done', ended_at = ${at} where id = ${id}`,
      sql`update run_results set at = ${at} where run = ${id}`,
    );
  }
  const kept = async () =>
    (await db.read(sql`select id, size from runs left join run_results on run = id order by id`)).map(
      ({ id, size }) => id + (size ? "+" : ""),
    );
  // A run takes 10 bytes for its result, and 26 for its request.
  await table.trim("a", { runs: 3, bytes: 80 });
  expect(await kept()).toEqual(["a2", "a3+", "a4+", "a5", "b1+"]);
  const requests = await db.read(sql`select run from run_requests order by run`);
  expect(requests.map(({ run }) => run)).toEqual(["a3", "a4", "a5", "b1"]);
  await table.deleteEndedBefore(4);
  expect(await kept()).toEqual(["a4+", "a5"]);
  expect(await db.read(sql`select run from run_results`)).toEqual([{ run: "a4" }]);
});
