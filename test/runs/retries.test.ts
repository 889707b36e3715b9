import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { script } from "../support/clients/client.ts";
import { gateIn, listRuns, postRun, queueRun, runWhen } from "../support/clients/runs.ts";
import { scratch, scripted } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

async function retry(gateway, id, token = gateway.token) {
  const response = await gateway.fetch(`/v2/runs/${id}/retry`, { method: "POST", token });
  return { status: response.status, ...(await response.json()) };
}

test("a run is tried again by its owner alone, with the agents that failed or else with all", async () => {
  const flag = join(scratch(), "broken");
  writeFileSync(flag, "");
  const gateway = await sharedUsers({
    agents: { sound: scripted(), flaky: scripted({ env: { BROKEN_WHILE: flag } }) },
  });
  const asOwner = { token: "owner" };
  const first = await postRun(gateway, { agents: ["sound", "flaky"], prompt: "hello" }, {}, asOwner);
  expect(first.results).toMatchObject([{ outcome: "succeeded" }, { outcome: "failed" }]);
  expect(await retry(gateway, first.id, "stranger")).toMatchObject({ status: 404 });
  expect(await retry(gateway, first.id, "ops")).toMatchObject({ status: 403 });

  rmSync(flag);
  const done = { title: "hello", results: [{ agent: "flaky", outcome: "succeeded", text: "hello" }] };
  const second = await runWhen(
    gateway,
    (await retry(gateway, first.id, "owner")).id,
    { ...done, state: "done" },
    asOwner,
  );
  await runWhen(gateway, (await retry(gateway, second.id, "owner")).id, done, asOwner);
});

test("a run's prompt does not outlive a session of its, whether that is deleted before its end or after", async () => {
  const gateway = await sharedGateway();
  const remove = ({ results }) => gateway.fetch(`/v2/sessions/${results[0].sessionId}`, { method: "DELETE" });
  const ended = await postRun(gateway, { prompt: "a secret" });
  const id = await queueRun(gateway, { prompt: script(["waitForCancel"]) });
  const running = await runWhen(gateway, id, { results: [{ sessionId: expect.any(String) }] });
  expect(await retry(gateway, id)).toMatchObject({
    status: 400,
    detail: expect.stringContaining("yet to end"),
  });

  for (const run of [ended, running]) {
    await remove(run);
    expect(await runWhen(gateway, run.id, { state: "done" })).not.toHaveProperty("title");
    expect(await retry(gateway, run.id)).toMatchObject({
      status: 404,
      detail: expect.stringContaining("no longer kept"),
    });
  }
});

test("runs are found by their status, several outcomes, their title and a part of their user's name", async () => {
  const gateway = await sharedUsers({ agents: { scripted: scripted({ pool: { maxProcesses: 1 } }) } });
  const gate = gateIn(scratch());
  const finish = async (prompt) => (await postRun(gateway, { prompt }, {}, { token: "owner" })).id;
  const good = await finish([{ type: "text", text: "Fix\n100% of Ünits" }]);
  const bad = await finish(script(["result", { stopReason: "refusal" }]));
  const running = await queueRun(gateway, { prompt: script(gate.step) }, "owner");
  await runWhen(gateway, running, { phase: "turn" }, { token: "owner" });
  const queued = await queueRun(gateway, { prompt: "later" }, "owner");

  const found = async (query) => (await listRuns(gateway, query, "ops")).runs.map(({ id }) => id);
  expect(await found({ status: "queued" })).toEqual([queued]);
  expect(await found({ status: "running" })).toEqual([running]);
  expect(await found({ status: "done", userContains: "OWNE" })).toEqual([bad, good]);
  expect(await found({ userContains: "stranger" })).toEqual([]);
  expect(await found({ outcome: "verify_failed,failed" })).toEqual([bad]);
  expect(await found({ titleContains: "fix 100% of ü" })).toEqual([good]);
  gate.open();
  await runWhen(gateway, queued, { state: "done" }, { token: "owner" });
});
