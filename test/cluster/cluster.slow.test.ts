import { describe, expect, test } from "vitest";
import { choose, connect, counted, refusal, report, script } from "../support/clients/client.ts";
import { canCluster, shareCluster } from "../support/cluster.ts";
import { until } from "../support/gateway.ts";
import { query } from "../support/servers/postgres.ts";
import { TOKENS } from "../support/users.ts";

const never = () => new Promise(() => {});

describe.skipIf(!canCluster)("three nodes on PostgreSQL", () => {
  const sharedCluster = shareCluster();

  test("published clients get whole turns through round-robin", async () => {
    const { balancer } = await sharedCluster();
    const run = async () => {
      const client = await connect(balancer, { handlers: { requestPermission: choose("allow_once") } });
      const sessionId = await client.newSession();
      for (let turn = 0; turn < 3; turn++) {
        const { text } = await client.prompt(sessionId, script(["burst", 2000], ["permission"]));
        expect(text).toBe(`${counted(2000)}allow_once`);
      }
    };
    await Promise.all([run(), run(), run(), run()]);
  });

  test("a client on one node watches and cancels a turn on another, then carries the session on", async () => {
    const { nodes } = await sharedCluster();
    const [prompter, watcher] = await Promise.all([connect(nodes[0]), connect(nodes[1])]);
    const sessionId = await prompter.newSession();
    const turn = prompter.prompt(sessionId, script(["burst", 100_000, 0, 2]));
    await until(() => expect(prompter.text(sessionId)).toContain("20,"));
    await watcher.load(sessionId);
    await expect(watcher.prompt(sessionId, "me too")).rejects.toMatchObject(refusal("session_busy"));
    const loaded = watcher.text(sessionId).length;
    await until(() => expect(watcher.text(sessionId).length).toBeGreaterThan(loaded));
    await watcher.acp.cancel({ sessionId });
    const { stopReason, text } = await turn;
    expect(stopReason).toBe("cancelled");
    await until(() => expect(watcher.text(sessionId)).toBe(text));

    const moved = await report(watcher, sessionId);
    expect(moved.prompts).toHaveLength(2);
    await until(() => expect(prompter.text(sessionId)).toBe(watcher.text(sessionId)));
    expect((await report(prompter, sessionId)).prompts).toHaveLength(3);
  });

  test("any node lists and answers an approval, and serves the audit of it", async () => {
    const { nodes } = await sharedCluster();
    const client = await connect(nodes[0], { handlers: { requestPermission: never } });
    const turn = client.prompt(await client.newSession(), script(["permission"]));
    const waiting = async () => (await (await nodes[1].fetch("/v2/approvals")).json()).approvals;
    await until(async () => expect(await waiting()).toHaveLength(1));
    const answer = (node, id) => node.fetch(`/v2/approvals/${id}`, { json: { optionId: "allow_once" } });
    const [{ id }] = await waiting();
    expect((await answer(nodes[2], id)).status).toBe(204);
    expect((await answer(nodes[1], id)).status).toBe(404);
    expect((await turn).text).toBe("allow_once");
    await until(async () => {
      const { records } = await (await nodes[2].fetch("/v2/audit")).json();
      expect(records).toContainEqual(
        expect.objectContaining({ decision: "allow", by: nodes[2].nameOf("local") }),
      );
    });
  });

  test.each(["before", "after"])(
    "a permission request reaches a client that attaches elsewhere %s its prompter leaves",
    async (when) => {
      const { nodes } = await sharedCluster();
      const prompter = await connect(nodes[0], { handlers: { requestPermission: never } });
      const other = await connect(nodes[1], { handlers: { requestPermission: choose("reject_once") } });
      const sessionId = await prompter.newSession();
      prompter.prompt(sessionId, script(["permission"])).catch(() => {});
      await until(() => expect(prompter.inbound.at(-1).method).toBe("session/request_permission"));
      if (when === "before") await other.load(sessionId);
      await prompter.acp.disconnect();
      if (when === "after") await other.load(sessionId);
      await until(() => expect(other.text(sessionId)).toBe("reject_once"));
    },
  );

  test("deleting a session ends its turn on another node", async () => {
    const { nodes } = await sharedCluster();
    const [prompter, other] = await Promise.all([connect(nodes[0]), connect(nodes[1])]);
    const sessionId = await prompter.newSession();
    const turn = prompter.prompt(sessionId, script(["say", "working"], ["waitForCancel"]));
    await until(() => expect(prompter.text(sessionId)).toBe("working"));
    await other.call("session/delete", { sessionId });
    expect((await turn).stopReason).toBe("cancelled");
    await expect(prompter.prompt(sessionId, "again")).rejects.toMatchObject(refusal("session_not_found"));
  });

  test("quotas, request rates and pool figures cover every node", async () => {
    const tokens = [
      { name: "ops", token: "ops-token", maxSessions: 2 },
      { name: "ci", token: "ci-token", requestsPerMinute: 2 },
    ];
    const { nodes } = await sharedCluster({ auth: { tokens } });
    const clients = await Promise.all(nodes.map((node) => connect(node, { token: "ops-token" })));
    const untilPoolHas = (sessions) =>
      until(async () => {
        const { agents } = await (await nodes[2].fetch("/v2/agents", { token: "ops-token" })).json();
        expect(agents[0].pool).toMatchObject({ sessions, maxProcesses: 48 });
      });
    await clients[1].newSession();
    await (await connect(nodes[0], { token: "ci-token" })).call("session/list");
    const sessionId = await clients[0].newSession();
    await expect(clients[2].newSession()).rejects.toMatchObject(refusal("quota_exceeded"));
    await untilPoolHas(2);
    await clients[0].call("session/close", { sessionId });
    // A node tells of its requests after each renewal, so the second new figure comes behind them.
    await untilPoolHas(1);
    await expect(connect(nodes[2], { token: "ci-token" })).rejects.toMatchObject(refusal("rate_limited"));
  });

  test("an admin sees a user's breaker that is open on another node", async () => {
    const { nodes } = await sharedCluster({ auth: { tokens: TOKENS }, breaker: { failures: 1 } });
    const client = await connect(nodes[0], { token: "owner" });
    await client.prompt(await client.newSession(), script(["exit", 1])).catch(() => {});
    await until(async () => {
      const { agents } = await (await nodes[1].fetch("/v2/agents", { token: "ops" })).json();
      expect(agents[0].userBreakers).toMatchObject([{ user: nodes[0].nameOf("owner"), state: "open" }]);
    });
  });

  test("only a node can forward, and a stream needs a name", async () => {
    const { nodes, database } = await sharedCluster();
    const [{ id }] = await query(database, "select id from nodes");
    const json = { jsonrpc: "2.0", id: 1, method: "session/list" };
    const forged = await nodes[0].fetch("/v2/rpc", { json, headers: { "x-acp-forwarded": `${id} 1 guess` } });
    expect(forged.status).toBe(403);
    const unnamed = await nodes[0].fetch("/v2/rpc");
    expect([unnamed.status, (await unnamed.json()).detail]).toEqual([
      400,
      expect.stringContaining("x-acp-connection-id"),
    ]);
  });
});
