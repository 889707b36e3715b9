import { describe, expect, onTestFinished, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { githubProject } from "../support/forges/github.ts";
import { secondsPassed, withForge } from "../support/forges/triggers.ts";
import { serve, until } from "../support/gateway.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";

test("a round outlives a crash, and what was said while the gateway was down is answered", async () => {
  const world = await withForge(githubProject(), { start: serve });
  const { forge, agent, gateway } = world;
  const finish = agent.doesLater("echo work > work.txt");
  const first = await forge.openIssue({ title: "First", body: "@bot work" }, "dev");
  await agent.prompt(1);
  await gateway.stop("SIGKILL");
  const second = await forge.openIssue({ title: "Second", body: "@bot work" }, "dev");
  await gateway.start();
  finish();
  for (const issue of [first, second]) await world.reply(issue, 1, /Pushed/);
  expect([(await world.runs()).length, (await forge.pulls()).length]).toEqual([2, 2]);
});

test("triggers that are switched on again do not answer what was said while they were off", async () => {
  const world = await withForge(githubProject(), { start: serve });
  const { forge, gateway, config } = world;
  await gateway.reload({
    ...config,
    repositories: { app: { ...config.repositories.app, triggers: undefined } },
  });
  await forge.openIssue({ title: "Meanwhile", body: "@bot work" }, "dev");
  await secondsPassed(1);
  await gateway.reload(config);
  await world.polled();
  expect(await world.runs()).toEqual([]);
});

describe.skipIf(!hasPostgres)("on two nodes", () => {
  test("each event gets one run and one comment, also when a node dies, and a viewer is shut out on both", async () => {
    const postgres = await startPostgres();
    onTestFinished(postgres.remove);
    const shared = { database: await postgres.createDatabase(), timeouts: { sweep: "50ms", lease: "2s" } };
    const world = await withForge(githubProject(), { start: serve, ...shared });
    const { forge, gateway, config, read } = world;
    const other = await serve(config, { folder: gateway.root });
    const openIssues = async (count) => {
      const issues = [];
      while (issues.length < count)
        issues.push(await forge.openIssue({ title: "Work", body: "@bot work" }, "dev"));
      return issues;
    };
    for (const issue of await openIssues(3)) await world.reply(issue, 1, /Pushed/);

    const [{ id }] = (await read("/v2/sessions?shared=true", "member")).sessions;
    const [viewer, owner] = [
      await connect(other, { token: "member" }),
      await connect(gateway, { token: "robot" }),
    ];
    await viewer.load(id);
    await owner.prompt(id, script(["say", "before"]));
    await until(() => expect(viewer.text(id)).toMatch(/before$/));
    await gateway.fetch(`/v2/sessions/${id}/viewers`, { method: "PUT", token: "robot", json: { users: [] } });
    await world.polled();
    const spending = [
      "update",
      { sessionUpdate: "usage_update", used: 1, size: 2, cost: { amount: 2, currency: "USD" } },
    ];
    await owner.prompt(id, script(["say", "after"], spending));
    await world.polled();
    // Its answer follows all that the viewer has been sent.
    await viewer.prompt(await viewer.newSession(), script());
    expect(viewer.text(id)).toMatch(/before$/);
    await viewer.acp.disconnect();

    const later = await openIssues(2);
    await until(async () => expect((await world.runs()).length).toBeGreaterThan(3));
    await other.stop("SIGKILL");
    for (const issue of later) await world.reply(issue, 1, /Pushed/);
    await forge.merge((await forge.pulls())[0]);
    await until(async () =>
      expect((await read("/v2/usage/pull-requests")).agents).toMatchObject([{ opened: 5, merged: 1 }]),
    );
    expect([(await world.runs()).length, (await forge.pulls()).length]).toEqual([5, 5]);
    expect(await read("/v2/usage?groupBy=repository")).toMatchObject({
      rows: [{ repository: "app", usd: 2 }],
    });
  }, 180_000);
});
