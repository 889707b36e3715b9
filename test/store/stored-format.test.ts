import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { expect, test } from "vitest";
import { migrations } from "../../src/store/migrations.ts";
import { counted, script } from "../support/clients/client.ts";
import { connectRaw, EXTENSIONS, promptOf } from "../support/clients/raw-client.ts";
import { listRuns, queueRun } from "../support/clients/runs.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";

const VERSIONS = migrations("sqlite").map((_step, index) => index + 1);
const CONFIG = {
  // Sessions record their folder, so it is one that every machine has.
  workspace: "/usr/share",
  agents: { scripted: scripted({ trace: true, structuredTags: "event" }) },
};

const fixtureOf = (version) => join(import.meta.dirname, "../fixtures/data", `v${version}`);

test.for(VERSIONS)("a data folder of format %i opens whole, and its sessions go on", (version) =>
  expectToOpen(fixtureOf(version)),
);

test("so does one that this version writes", async () => {
  const folder = await writeSample();
  await expectToOpen(folder);
  const fixture = fixtureOf(VERSIONS.length);
  if (process.env.KEEP_DATA_FIXTURE && !existsSync(fixture)) cpSync(folder, fixture, { recursive: true });
});

test("a run of format 2, which had no outcome, is found by its outcome", async () => {
  const folder = scratch();
  cpSync(fixtureOf(2), join(folder, "data"), { recursive: true });
  // It would be deleted for its age.
  const db = new Sqlite(join(folder, "data/gateway.db"));
  db.exec(`update runs set ended_at = ${Date.now()}`);
  db.close();
  const gateway = await serve(CONFIG, { folder });
  expect(await listRuns(gateway, { outcome: "succeeded" })).toMatchObject({
    runs: [{ results: [{ outcome: "succeeded" }] }],
  });
  expect(await listRuns(gateway, { outcome: "failed" })).toEqual({ runs: [] });
});

/** Gives a folder with the database as kill -9 leaves it, and with what the gateway had served from it. */
async function writeSample() {
  const gateway = await serve(CONFIG);
  const client = await connectRaw(gateway, { hello: EXTENSIONS });
  const finished = await client.newSession();
  await client.call("session/set_mode", { sessionId: finished, modeId: "plan" });
  await client.run(
    finished,
    ["say", 'Grüße, 世界 🌍\n<SYS_JSON>{"done":true}</SYS_JSON>'],
    ["update", { sessionUpdate: "tool_call", toolCallId: "1", title: "Look", kind: "read" }],
    ["notify", "_scripted/news", { count: 1 }],
    ["permission", { kind: "read", locations: [{ path: "/usr/share/.env" }] }],
  );
  const hidden = { "acp-gateway": { hidden: "turn" } };
  await client.call("session/prompt", { ...promptOf(finished, ["say", "unseen"]), _meta: hidden });
  await client.run(finished, ["exit", 7, "out of cheese"]).catch(() => {});

  // The run's session is deleted, and its usage stays.
  const usage = { inputTokens: 60, outputTokens: 40 };
  const json = { prompt: script(["result", { stopReason: "end_turn", usage }]) };
  const run = await (await gateway.fetch("/v2/runs", { json })).json();
  await gateway.fetch(`/v2/sessions/${run.results[0].sessionId}`, { method: "DELETE" });

  const interrupted = await client.newSession();
  await client.start(interrupted, ["burst", 50], ["hang"]);
  await client.said("49,");
  const _meta = { "acp-gateway": { whenBusy: "queue" } };
  await client.post({
    id: "queued",
    method: "session/prompt",
    params: { ...promptOf(interrupted, ["say", "a prompt,"]), _meta },
  });
  await client.heard(({ params }) => params?.queued?.length === 1);
  const queued = ["a run,", "another run"];
  for (const prompt of queued) await queueRun(gateway, { sessionId: interrupted, prompt, whenBusy: "queue" });
  await client.heard(({ params }) => params?.queued?.length === 2);
  const served = {};
  for (const path of ["/turns", "/trace", ""].map((part) => `/v2/sessions/${finished}${part}`))
    served[path] = await read(gateway, path);
  for (const path of ["/v2/audit", "/v2/usage?groupBy=model,day&since=2020-01-01"])
    served[path] = await read(gateway, path);
  await gateway.stop("SIGKILL");

  const folder = scratch();
  for (const file of ["gateway.db", "gateway.db-wal"])
    cpSync(join(gateway.dataDir, file), join(folder, file));
  const sample = { finished, interrupted, queued: ["a prompt,", ...queued], served };
  writeFileSync(join(folder, "served.json"), `${JSON.stringify(sample, null, 2)}\n`);
  return folder;
}

async function expectToOpen(sample) {
  const {
    finished,
    interrupted,
    queued = [],
    served,
  } = JSON.parse(readFileSync(join(sample, "served.json"), "utf8"));
  const folder = scratch();
  cpSync(sample, join(folder, "data"), { recursive: true });
  const gateway = await serve(CONFIG, { folder });
  for (const [path, answer] of Object.entries(served))
    expect(await read(gateway, path), path).toMatchObject(answer);

  const client = await connectRaw(gateway);
  const state = queued.length > 0 ? "idle" : "interrupted";
  await until(async () =>
    expect((await client.call("session/list")).sessions).toMatchObject([
      { sessionId: interrupted, _meta: { "acp-gateway": { state, turns: 1 + queued.length } } },
      { sessionId: finished, _meta: { "acp-gateway": { state: "idle", turns: 3 } } },
    ]),
  );
  await client.load(interrupted);
  expect(client.text(interrupted)).toBe(counted(50) + queued.join(""));
  await client.load(finished);
  expect(client.text(finished)).toBe("Grüße, 世界 🌍\nreject_once");
  const { mode, prompts } = await client.report(finished);
  expect(mode).toBe("plan");
  expect(prompts[0]).toContain("Grüße");
  expect(prompts[0]).toContain("unseen");
}

/** A list of the answer's lines, since a trace has many. */
async function read(gateway, path) {
  const response = await gateway.fetch(path);
  expect(response.status).toBe(200);
  return (await response.text())
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}
