import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { script } from "../support/clients/client.ts";
import { ASYNC, postRun, runWhen, sessionsOf } from "../support/clients/runs.ts";
import { scripted, until } from "../support/gateway.ts";

test("each agent of a run has its own checkout, changes and verify, and a later run goes on there", async () => {
  const { gateway, remote } = await withRepository({
    agents: { good: scripted({ env: { FILE: "fixed" } }), bad: scripted({ env: { FILE: "other" } }) },
    app: { verify: "touch report; cat fixed" },
  });
  const commit = remote.commit({}, "topic");
  const prompt = script(["shell", "echo yes > $FILE"]);
  const json = { agents: ["good", "bad"], repository: "app", ref: "topic", prompt };
  const stream = await (
    await gateway.fetch("/v2/runs", { json, headers: { accept: "text/event-stream" } })
  ).text();
  expect(stream).toContain(
    'event: checkout\ndata: {"index":1,"agent":"bad","repository":"app","step":"clone"',
  );
  const { id, results } = JSON.parse(stream.split("event: done\ndata: ")[1]);
  expect(results).toMatchObject([
    {
      checkout: { commit },
      changes: { files: [{ path: "fixed" }] },
      verify: { exitCode: 0, output: "yes\n" },
    },
    { checkout: { commit }, changes: { files: [{ path: "other" }] }, verify: { exitCode: 1 } },
  ]);
  await runWhen(gateway, id, { results });

  const again = { sessionId: results[1].sessionId, prompt: script(["shell", "mv other fixed"]) };
  expect((await postRun(gateway, again)).results).toMatchObject([{ agent: "bad", verify: { exitCode: 0 } }]);
  const [failed] = (await postRun(gateway, { ...again, prompt: script(["exit", 1]) })).results;
  expect([failed.error.code, failed.changes.files[0].path, failed.verify]).toEqual([
    "agent_exited",
    "fixed",
    undefined,
  ]);
});

test("a mistake in the repository or ref is refused, and one seen at once leaves the key unused", async () => {
  const { gateway } = await withRepository();
  const send = (fields) => postRun(gateway, { prompt: "x", ...fields }, { "idempotency-key": "1" });
  expect(await send({ repository: "ap" })).toMatchObject({ status: 400, code: "unknown_repository" });
  expect(await send({ ref: "main" })).toMatchObject({ status: 400, code: "invalid_params" });
  expect(await send({ repository: "app", ref: "--help" })).toMatchObject({
    status: 400,
    code: "invalid_params",
  });
  expect((await send({ repository: "app", ref: "gone" })).results).toMatchObject([
    { error: { code: "unknown_ref" } },
  ]);
  expect(await sessionsOf(gateway)).toEqual([]);
});

test("a cancel stops a run's fetch or its verify, and neither then looks like a success", async () => {
  const { gateway, remote } = await withRepository({ app: { verify: "touch began; sleep 100" } });
  const cancelWhen = async (check) => {
    const { id } = await postRun(gateway, { repository: "app", prompt: "x" }, ASYNC);
    await until(check);
    await gateway.fetch(`/v2/runs/${id}/cancel`, { method: "POST" });
    const { results } = await runWhen(gateway, id, { state: "done", results: [{ stopReason: "cancelled" }] });
    expect(results[0].verify).toBeUndefined();
  };
  await cancelWhen(async () =>
    expect(existsSync(join((await sessionsOf(gateway))[0].cwd, "began"))).toBe(true),
  );
  remote.hold = new Promise(() => {});
  remote.requests.length = 0;
  await cancelWhen(() => expect(remote.requests).not.toEqual([]));
});
