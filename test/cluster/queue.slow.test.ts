import { describe, expect, test } from "vitest";
import { chat, heldTurn, joinChat, textOf } from "../support/clients/chat.ts";
import { script } from "../support/clients/client.ts";
import { allDone, gateIn, listRuns, queueRun, sessionsOf } from "../support/clients/runs.ts";
import { canCluster, shareCluster } from "../support/cluster.ts";
import { scripted, until } from "../support/gateway.ts";
import { receiver } from "../support/servers/receiver.ts";

describe.skipIf(!canCluster)("on three nodes", () => {
  const sharedCluster = shareCluster();

  test("the runs that one node has no room for go to the others", async () => {
    const { nodes } = await sharedCluster({ agents: { scripted: scripted({ pool: { maxProcesses: 1 } }) } });
    const gate = gateIn(nodes[0].folder);
    for (let count = 0; count < 5; count++) await queueRun(nodes[0], { prompt: script(gate.step) });
    await until(async () =>
      expect((await sessionsOf(nodes[0])).map(({ state }) => state)).toEqual(Array(3).fill("running")),
    );
    for (const node of nodes)
      expect(await (await node.fetch("/metrics")).text()).toContain('runs_queued{agent="scripted"} 2');
    gate.open();
    expect((await allDone(nodes[2], 5)).map(({ results }) => results[0].outcome)).toEqual(
      Array(5).fill("succeeded"),
    );
  });

  test("a prompt is queued, shown, withdrawn and steers from nodes that do not run the turn", async () => {
    const { nodes } = await sharedCluster({ agents: { scripted: scripted({ env: { STEERS: "yes" } }) } });
    const first = await chat(nodes[0]);
    const [second, third] = [await joinChat(nodes[1], first), await joinChat(nodes[2], first)];
    const everyone = (check) =>
      until(() => [first, second, third].forEach(({ snapshot }) => void check(snapshot)));
    const queued = (texts) => everyone(({ queued }) => expect(queued.map(({ text }) => text)).toEqual(texts));
    const { release } = await heldTurn(nodes[0], first);
    const replies = [];
    for (const [client, text] of [
      [second, "one"],
      [second, "unwanted"],
      [third, "two"],
      [first, "three"],
    ]) {
      replies.push(client.sendMessage(text, { whenBusy: "queue" }));
      await everyone(({ queued }) => expect(queued.at(-1)?.text).toBe(text));
    }
    expect(await third.withdraw(third.snapshot.queued[1].promptId)).toBe(true);
    replies.push(third.sendMessage("left", { whenBusy: "steer" }));
    const steered = "before(steered: left)";
    await everyone(({ turns }) => expect(turns.map(textOf)).toEqual([steered]));
    await queued(["one", "two", "three"]);
    release();
    expect((await Promise.all(replies)).map(({ text }) => text)).toEqual([
      "one",
      "",
      "two",
      "three",
      steered,
    ]);
    await everyone(({ turns }) => expect(turns.map(textOf)).toEqual([steered, "one", "two", "three"]));

    const atOnce = [first, second, third].map((client) => client.sendMessage("race", { whenBusy: "queue" }));
    expect((await Promise.all(atOnce)).map(({ turn }) => turn.number).sort()).toEqual([5, 6, 7]);
  });

  test("a schedule fires once for each of its times, and each run is told once", async () => {
    const hooks = await receiver();
    const { nodes } = await sharedCluster();
    const config = (schedules) => ({
      schedules,
      notifications: [{ url: hooks.url, secret: hooks.config.callbacks.secret }],
      timeouts: { sweep: "20ms" },
    });
    const tick = { cron: "* * * * * *", user: nodes[0].nameOf("local"), prompt: "x" };
    await Promise.all(nodes.map((node) => node.reload(config({ tick }))));
    await until(() => expect(hooks.calls.length).toBeGreaterThanOrEqual(3));
    await Promise.all(nodes.map((node) => node.reload(config({}))));
    await until(async () => {
      const { runs } = await listRuns(nodes[0], { schedule: "tick" });
      expect(hooks.calls.map(({ payload }) => payload.data.id).sort()).toEqual(
        runs.map(({ id }) => id).sort(),
      );
    });
    const seconds = hooks.calls.map(({ payload }) => payload.data.createdAt.slice(0, 19));
    expect(new Set(seconds).size).toBe(seconds.length);
  });
});
