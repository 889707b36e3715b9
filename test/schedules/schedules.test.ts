import { join } from "node:path";
import Sqlite from "libsql";
import { expect, test } from "vitest";
import { nextTime } from "../../src/config/cron.ts";
import { loadConfig } from "../../src/config/load.ts";
import { script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { allDone, gateIn, listRuns, runWhen } from "../support/clients/runs.ts";
import { folderWith } from "../support/folder.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { receiver } from "../support/servers/receiver.ts";
import { serveUsers } from "../support/users.ts";

const QUICK = { timeouts: { sweep: "50ms" } };
const EACH_SECOND = "* * * * * *";
/** Far from any time at which this test can run. */
const RARELY = `0 3 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`;

const schedulesOf = async (gateway, token) =>
  (await (await gateway.fetch("/v2/schedules", { token })).json()).schedules;
const fire = async (gateway, name, token) =>
  (await gateway.fetch(`/v2/schedules/${name}/fire`, { method: "POST", token })).json();
const logged = (gateway, fields) =>
  until(() => expect(gateway.logs).toContainEqual(expect.objectContaining(fields)));

test("an admin lists a schedule and fires it, as its user and once for each repository", async () => {
  const remote = await gitServer({ "a.txt": "a\n" });
  const { token } = remote;
  const repositories = {
    app: { url: remote.url, token },
    web: { url: remote.addRepository("web", { b: "b" }).url, token },
  };
  const gate = gateIn(scratch());
  const prompt = script(gate.step, ["shell", "touch new"]);
  const bump = {
    cron: RARELY,
    timezone: "Asia/Tokyo",
    user: "owner",
    repositories: ["app", "web"],
    prompt,
    push: true,
  };
  const gateway = await serveUsers({ repositories, schedules: { bump }, ...QUICK });
  const nextAt = expect.stringMatching(/T18:00:00.000Z$/);
  expect(await schedulesOf(gateway, "ops")).toMatchObject([{ name: "bump", state: "waiting", nextAt }]);
  expect(await schedulesOf(gateway, "owner")).toMatchObject([{ name: "bump" }]);
  expect(await schedulesOf(gateway, "stranger")).toEqual([]);
  expect(await fire(gateway, "bump", "owner")).toMatchObject({ status: 403 });
  expect(await fire(gateway, "constructor", "ops")).toMatchObject({
    status: 404,
    code: "schedule_not_found",
  });

  const answers = await Promise.all([fire(gateway, "bump", "ops"), fire(gateway, "bump", "ops")]);
  expect(answers.map(({ code }) => code).sort()).toEqual(["schedule_busy", undefined]);
  const { runs } = answers.find(({ runs }) => runs);
  expect(runs).toMatchObject(
    ["app", "web"].map((repository) => ({ repository, user: "owner", schedule: "bump" })),
  );
  gate.open();
  for (const { id } of runs) await runWhen(gateway, id, { results: [{ pushed: {} }] }, { token: "owner" });
  expect((await listRuns(gateway, { schedule: "bump" }, "owner")).runs).toHaveLength(2);
  expect((await listRuns(gateway, { schedule: "other" }, "owner")).runs).toEqual([]);
  await until(async () =>
    expect(await schedulesOf(gateway, "ops")).toMatchObject([{ state: "waiting", nextAt, failures: 0 }]),
  );
  expect((await gateway.audit("ops")).records).toContainEqual(
    expect.objectContaining({ event: "schedule", by: "ops" }),
  );

  const command = (...args) =>
    runCommand(args, gateway.folder, { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: "ops" });
  expect((await command("schedules")).stdout).toMatch(
    /bump +0 3 1 \d+ \* Asia\/Tokyo +owner +waiting +0 +\S+ 18:00 UTC/,
  );
  expect((await command("schedules", "fire", "bump")).stdout).toMatch(/^[\w-]{36}\n[\w-]{36}$/);
  await allDone(gateway, 4, "owner");
});

test("a schedule skips its times while its last runs go on, and pauses after three failures until one works", async () => {
  const hooks = await receiver();
  const folder = scratch();
  const gate = gateIn(folder);
  const tick = {
    cron: EACH_SECOND,
    user: "local",
    prompt: script(gate.step, ["shell", `test -f ${folder}/mended`]),
  };
  const notifications = [{ url: hooks.url, events: ["run.done"] }];
  const gateway = await serve({ schedules: { tick }, notifications, ...hooks.config, ...QUICK });
  await logged(gateway, { msg: "a schedule was skipped", reason: "its last runs have yet to end" });
  expect((await listRuns(gateway)).runs).toHaveLength(1);
  gate.open();

  await logged(gateway, { msg: "a schedule was skipped", reason: "it is paused" });
  expect((await listRuns(gateway)).runs.map(({ results }) => results[0].outcome)).toEqual(
    Array(3).fill("failed"),
  );
  const [paused] = await schedulesOf(gateway);
  expect([paused.state, paused.failures, paused.nextAt]).toEqual(["paused", 3, undefined]);
  const told = () => hooks.calls.filter(({ payload }) => payload.type === "schedule.paused");
  await until(() => expect(told()).toMatchObject([{ payload: { data: { schedule: "tick", failures: 3 } } }]));

  gateIn(folder, "mended").open();
  await fire(gateway, "tick");
  await until(async () =>
    expect((await listRuns(gateway, { outcome: "succeeded" })).runs.length).toBeGreaterThan(1),
  );
});

test("after downtime a schedule runs once, but not if it was edited or removed meanwhile", async () => {
  const entry = { cron: RARELY, user: "local", prompt: "x" };
  const gateway = await serve({ schedules: { missed: entry, edited: entry, removed: entry }, ...QUICK });
  const db = new Sqlite(join(gateway.dataDir, "gateway.db"));
  const names = () =>
    db
      .prepare("select name from schedules order by name")
      .all()
      .map(({ name }) => name);
  await until(() => expect(names()).toHaveLength(3));
  await gateway.stop();
  db.exec("update schedules set next_at = next_at - 5 * 366 * 86400000");
  gateway.configure({
    schedules: { edited: { ...entry, timezone: "Europe/Lisbon" }, missed: entry },
    ...QUICK,
  });
  await gateway.start();
  await until(async () => {
    const schedules = await schedulesOf(gateway);
    expect(schedules).toMatchObject([{}, { state: "waiting", firedAt: expect.any(String) }]);
    for (const { nextAt } of schedules) expect(Date.parse(nextAt)).toBeGreaterThan(Date.now());
  });
  expect((await listRuns(gateway)).runs).toMatchObject([{ schedule: "missed" }]);
  expect(names()).toEqual(["edited", "missed"]);
  db.close();
});

test.each([
  ["0 3 * * *", "2027-03-26T12:00Z", ["03-27T02:00", "03-28T01:00", "03-29T01:00"]],
  ["0/20 3 * * *", "2027-03-27T02:10Z", ["03-27T02:20", "03-27T02:40", "03-28T01:00"]],
  // 02:30 does not come on the first of these Sundays, and comes twice on the second.
  ["30 2 * * *", "2027-03-26T12:00Z", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]],
  ["30 2 * * *", "2027-10-29T12:00Z", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]],
])("%s keeps its hour in Berlin from %s on", (cron, from, expected) => {
  let time = Date.parse(from);
  const times = expected.map(() => {
    time = nextTime({ cron, timezone: "Europe/Berlin" }, time + 2000);
    return new Date(time).toISOString().slice(5, 16);
  });
  expect(times).toEqual(expected);
});

test.each([
  [{ cron: '"0 3 * *"' }, "6: schedules.bump.cron: This is no cron line. Write minute, hour"],
  [{ cron: '"0 25 * * *"' }, "6: schedules.bump.cron: Its hour is out of range."],
  [{ cron: '"0 3 31 2 *"' }, "6: schedules.bump.cron: This time never comes."],
  [{ cron: '"2031-01-01T03:00:00"' }, "6: schedules.bump.cron: This is no cron line."],
  [
    { timezone: "Europe/Berlim" },
    '7: schedules.bump.timezone: There is no such time zone. Did you mean "Europe/Berlin"?',
  ],
  [{ user: "cj" }, '8: schedules.bump.user: There is no user "cj". Did you mean "ci"?'],
  [{ user: "ops" }, '9: schedules.bump.repositories: "ops" may not use "app".'],
  [
    { repositories: "[ap]" },
    '9: schedules.bump.repositories: There is no repository "ap". Did you mean "app"?',
  ],
  [{ agents: "[mok]" }, '11: schedules.bump.agents[0]: There is no agent "mok".'],
  [{ atempts: 2 }, '11: schedules.bump.atempts: Unknown key. Did you mean "attempts"?'],
])("%j is a config error with its line", (wrong, message) => {
  const good = { cron: '"0 3 * * 1"', timezone: "UTC", user: "ci", repositories: "[app]", prompt: "x" };
  const text = [
    "agents: { mock: }",
    "auth: { tokens: [{ name: ops, token: a }, { name: ci, token: b }] }",
    "repositories: { app: { url: /app, users: [ci] } }",
    "schedules:\n  bump:",
    ...Object.entries({ ...good, ...wrong }).map(([key, value]) => `    ${key}: ${value}`),
  ];
  const file = join(folderWith({ "gateway.yaml": text.join("\n") }), "gateway.yaml");
  expect(() => loadConfig({ file, env: {} })).toThrow(`gateway.yaml:${message}`);
});
