// A longer run: RUNS=500 RUN_SEED=7 npx vitest run test/cluster/run-faults.slow.test.ts
// The seed fixes the faults and how many runs end between them. The timing between processes is the machine's.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { script } from "../support/clients/client.ts";
import { ASYNC, gateIn, listRuns, postRun, sessionsOf } from "../support/clients/runs.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { hasPostgres, query, startPostgres } from "../support/servers/postgres.ts";
import { receiver } from "../support/servers/receiver.ts";

const COUNT = Number(process.env.RUNS ?? 36);
const SEED = Number(process.env.RUN_SEED ?? 1);
const USERS = ["one", "two", "three"];
const FAULTS = ["kill 0", "kill 1", "restart PostgreSQL", "stop 0"];
const PATIENCE = 90_000;
const GATEWAY_FAULTS = /^(turn_interrupted|storage_failed|shutting_down)$/;

const linesOf = (file) => (existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : []);
const repeated = (items) => items.filter((item, index) => items.indexOf(item) !== index);

test.skipIf(!hasPostgres)(
  `${COUNT} runs through the faults of seed ${SEED} each end with one outcome, and none is pushed twice`,
  async () => {
    const postgres = await startPostgres();
    onTestFinished(() => postgres.remove());
    const [folder, hooks, remote] = [scratch(), await receiver(), await gitServer({ "a.txt": "a\n" })];
    const [pushes, effects] = [join(folder, "pushes"), join(folder, "effects")];
    const hook = `#!/bin/sh\n[ $1 != committed ] || cut -d ' ' -f 3 >> ${pushes}\n`;
    writeFileSync(join(remote.dir, "hooks/reference-transaction"), hook, { mode: 0o755 });
    const config = {
      database: await postgres.createDatabase(),
      auth: { tokens: USERS.map((name) => ({ name, token: name })) },
      agents: { scripted: scripted({ env: { RESTORE: "resume" }, pool: { maxProcesses: 4 } }) },
      repositories: { app: { url: remote.url, token: remote.token, verify: "test -s result" } },
      notifications: [{ url: hooks.url, secret: hooks.config.callbacks.secret, events: ["run.done"] }],
      timeouts: { lease: "6s", sweep: "200ms", drain: "1ms" },
    };
    const nodes = await Promise.all([0, 1].map(() => serve(config, { folder })));

    // This task is at work during the first kill, so that at least one must go on from another process.
    const gate = gateIn(folder);
    const held = {
      prompt: script(gate.step, ["shell", "echo held > result"]),
      repository: "app",
      push: true,
    };
    postRun(nodes[1], held, { "idempotency-key": "held" }, { token: "one" }).catch(() => {});
    await until(async () => expect(await sessionsOf(nodes[1], "one")).toMatchObject([{ state: "running" }]));
    await nodes[1].restart("SIGKILL");
    gate.open();

    const ids = (await listRuns(nodes[1], {}, "one")).runs.map(({ id }) => id);
    const submitting = (async () => {
      for (let index = 1; index < COUNT; index++) {
        const json =
          index % 4 === 3
            ? { prompt: script(["shell", `echo ${index} >> ${effects}`, "/"]) }
            : { prompt: script(["shell", `echo ${index} > result`]), repository: "app", push: true };
        let tries = index;
        const post = async () => {
          const headers = { ...ASYNC, "idempotency-key": String(index) };
          const run = await postRun(nodes[tries++ % 2], json, headers, { token: USERS[index % 3] });
          expect(run).toMatchObject({ status: 202 });
          return run.id;
        };
        ids.push(await until(post, PATIENCE));
      }
    })();

    const countDone = async () =>
      Number((await query(config.database, "select count(*) from runs where state = 'done'"))[0].count);
    const plan = fc.sample(
      fc.tuple(fc.shuffledSubarray(FAULTS, { minLength: 4 }), fc.integer({ min: 5, max: 9 })),
      {
        seed: SEED,
        numRuns: COUNT,
        unbiased: true,
      },
    );
    const made = [];
    let due = 0;
    for (const [fault, gap] of plan.flatMap(([faults, gap]) => faults.map((fault) => [fault, gap]))) {
      due += gap;
      if (due >= COUNT) break;
      await until(async () => expect(await countDone()).toBeGreaterThanOrEqual(due), PATIENCE);
      const [kind, node] = fault.split(" ");
      if (kind === "restart") await postgres.stop().then(postgres.start);
      else await nodes[node].restart(kind === "kill" ? "SIGKILL" : "SIGTERM");
      made.push(fault);
    }
    await submitting;
    await until(async () => expect(await countDone()).toBe(COUNT), PATIENCE);

    const pages = await Promise.all(USERS.map((user) => listRuns(nodes[0], { limit: 500 }, user)));
    const runs = pages.flatMap((page) => page.runs);
    expect(runs.map(({ id }) => id).sort()).toEqual(ids.toSorted());
    const failed = runs.filter(({ results }) => results[0].outcome !== "succeeded");
    for (const { results } of failed)
      expect(results[0].error?.code, JSON.stringify(results)).toMatch(GATEWAY_FAULTS);
    expect(failed.length).toBeLessThan(COUNT / 3);

    const branches = runs.flatMap(({ results }) => results[0].pushed ?? []);
    const inTasks = runs.filter((run) => run.repository && !failed.includes(run));
    expect(branches).toHaveLength(inTasks.length);
    expect(
      remote
        .git("branch", "--list", "agents/*", "--format=%(refname:short) %(objectname) %(parent)")
        .split("\n")
        .sort(),
    ).toEqual(
      branches.map(({ branch, commit }) => `${branch} ${commit} ${remote.git("rev-parse", "main")}`).sort(),
    );
    expect(linesOf(pushes).sort()).toEqual(branches.map(({ branch }) => `refs/heads/${branch}`).sort());
    expect(repeated(branches.map(({ commit }) => remote.git("show", `${commit}:result`)))).toEqual([]);
    expect(repeated(linesOf(effects))).toEqual([]);
    expect(linesOf(effects).length).toBeGreaterThanOrEqual(COUNT - failed.length - inTasks.length);

    const outcomeOf = ({ id, run = id, results }) => `${run} ${results[0].outcome}`;
    const outcomes = new Set(runs.map(outcomeOf));
    await until(
      () => expect(new Set(hooks.calls.map(({ payload }) => outcomeOf(payload.data)))).toEqual(outcomes),
      PATIENCE,
    );
    const logs = nodes.flatMap((node) => node.logs);
    const logged = logs.filter(({ msg }) => msg === "run ended").map(outcomeOf);
    expect([repeated(logged), logged.filter((line) => !outcomes.has(line))]).toEqual([[], []]);
    const resumed = logs.filter(({ msg }) => msg === "a run is back in the queue");
    expect(resumed).not.toEqual([]);
    const failures = failed.map(({ repository = "no checkout" }) => repository);
    if (process.env.RUNS)
      console.log({ faults: made.length + 1, resumed: resumed.length, pushed: branches.length, failures });
  },
  120_000 + COUNT * 4000,
);
