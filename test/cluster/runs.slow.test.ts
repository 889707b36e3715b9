import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { PostgresDatabase } from "../../src/store/postgres/database.ts";
import { sql } from "../../src/store/sql.ts";
import { RunTable } from "../../src/store/tables/runs.ts";
import { script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { ASYNC, postRun, runWhen, sessionsOf } from "../support/clients/runs.ts";
import { serve, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { hasPostgres, query, startPostgres } from "../support/servers/postgres.ts";
import { receiver } from "../support/servers/receiver.ts";

const key = (name) => ({ "idempotency-key": name });

test.skipIf(!hasPostgres)(
  "runs move to PostgreSQL, where any node joins, cancels or closes one",
  async () => {
    const postgres = await startPostgres();
    onTestFinished(() => postgres.remove());
    const hooks = await receiver(204, 500);
    const { url, token } = await gitServer({ "a.txt": "a\n" });
    const repositories = { app: { url, token, verify: "cat new" } };
    const config = { ...hooks.config, repositories, timeouts: { lease: "6s", sweep: "200ms" } };
    const first = await serve(config);
    const old = await postRun(first, { prompt: "nul \0 too" }, key("old"));
    await first.stop();
    const database = await postgres.createDatabase();
    first.configure({ ...config, database });
    expect((await runCommand(["migrate"], first.folder)).exitCode).toBe(0);
    const [second] = await Promise.all([
      serve({ ...config, database }, { folder: first.folder }),
      first.start(),
    ]);
    expect(await postRun(second, { prompt: "nul \0 too" }, key("old"))).toEqual(old);

    const gate = join(first.folder, "go");
    const prompt = script(["waitForFile", gate], ["shell", "echo once >> new"]);
    const raced = { prompt, repository: "app", callbackUrl: hooks.url };
    const answers = Promise.all(
      [first, second, first, second].map((node) => postRun(node, raced, key("raced"))),
    );
    const isRunning = () => until(async () => expect((await sessionsOf(second))[0].state).toBe("running"));
    await isRunning();
    writeFileSync(gate, "");
    const [{ id, results }] = await answers;
    expect(results).toMatchObject([{ verify: { exitCode: 0, output: "once\n" } }]);
    for (const answer of await answers) expect(answer).toMatchObject({ id, results });
    await runWhen(first, id, { callback: "delivered" });
    expect(await sessionsOf(first)).toHaveLength(2);

    // A caller who waits keeps the run on its node.
    const startOnFirst = async (json, name) => {
      postRun(first, json, key(name)).catch(() => {});
      await isRunning();
      return postRun(first, json, { ...ASYNC, ...key(name) });
    };
    const cancelled = await startOnFirst({ prompt: script(["waitForCancel"]) }, "cancelled");
    await second.fetch(`/v2/runs/${cancelled.id}/cancel`, { method: "POST" });
    await runWhen(second, cancelled.id, { state: "done", results: [{ stopReason: "cancelled" }] });

    const hanging = { prompt: script(["hang"]), callbackUrl: hooks.url };
    const lost = await startOnFirst(hanging, "lost");
    const joined = postRun(second, hanging, key("lost"));
    await first.stop("SIGKILL");
    expect(await joined).toMatchObject({ id: lost.id, results: [{ error: { code: "turn_interrupted" } }] });
    await runWhen(second, lost.id, { callback: "delivered" });
    expect(hooks.calls.map(({ payload }) => payload.data.id)).toEqual([id, lost.id, lost.id]);

    await second.fetch(`/v2/sessions/${results[0].sessionId}`, { method: "DELETE" });
    await runWhen(second, id, { results: [{ truncated: true, verify: { exitCode: 0, output: "" } }] });
    const db = await PostgresDatabase.open(database);
    const [{ owner }] = await db.read(sql`select owner from runs`);
    await new RunTable(db).trim(owner, { runs: 2, bytes: 1 }).finally(() => db.close());
    expect(await query(database, "select id from runs union all select run from run_results")).toHaveLength(
      2,
    );
  },
);

test.skipIf(!hasPostgres)(
  "a result outlives a database outage, and its callback a shutdown in mid-call",
  async () => {
    const postgres = await startPostgres();
    onTestFinished(() => postgres.remove());
    const hooks = await receiver("never");
    const { url, token } = await gitServer({ "a.txt": "a\n" });
    const verify = "touch began; until test -f go; do sleep 0.05; done; echo passed";
    const gateway = await serve({
      ...hooks.config,
      database: await postgres.createDatabase(),
      repositories: { app: { url, token, verify } },
      timeouts: { sweep: "200ms", lease: "1m" },
    });
    const answer = postRun(gateway, { prompt: "x", repository: "app", callbackUrl: hooks.url });
    const cwd = await until(async () => {
      const [session] = await sessionsOf(gateway);
      expect(existsSync(join(session.cwd, "began"))).toBe(true);
      return session.cwd;
    });
    await postgres.stop();
    writeFileSync(join(cwd, "go"), "");
    const { id, results } = await answer;
    expect(results).toMatchObject([{ verify: { exitCode: 0, output: "passed\n" } }]);
    await postgres.start();
    await until(() => expect(hooks.calls).toHaveLength(1));
    await gateway.restart();
    await runWhen(gateway, id, { state: "done", results, callback: "delivered" });
    expect(hooks.calls.map(({ payload }) => payload.data.results)).toEqual([results, results]);
  },
);
