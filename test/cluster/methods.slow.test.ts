import { describe, expect, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { mcpClient, REVISIONS } from "../support/clients/mcp-client.ts";
import { canCluster, shareCluster } from "../support/cluster.ts";
import { until } from "../support/gateway.ts";

describe.skipIf(!canCluster)("on three nodes", () => {
  const sharedCluster = shareCluster();

  test.each(REVISIONS)("a cancel in MCP %s ends its turn, whichever node it reaches", async (revision) => {
    const { nodes } = await sharedCluster();
    const byMethod = (url, init) =>
      fetch(String(init.body).includes("notifications/cancelled") ? `${nodes[1].url}/mcp` : url, init);
    const { call } = await mcpClient(revision, nodes[0], nodes[0].token, { fetch: byMethod });
    const stop = new AbortController();
    const prompt = script(["say", "working"], ["waitForCancel"]);
    await expect(
      call("prompt", { prompt }, { onprogress: () => stop.abort(), signal: stop.signal }),
    ).rejects.toThrow();
    await until(() =>
      expect(nodes[0].logs).toContainEqual(expect.objectContaining({ stopReason: "cancelled" })),
    );
  });

  test("deletes of one session that reach every node at once all succeed", async () => {
    const { nodes } = await sharedCluster();
    const clients = await Promise.all(nodes.map((node) => connect(node)));
    const sessionId = await clients[0].newSession({ additionalDirectories: [nodes[0].workspace] });
    expect((await clients[1].call("session/list")).sessions).toMatchObject([
      { additionalDirectories: [nodes[0].workspace] },
    ]);
    expect(await clients[1].call("session/list", { cwd: "/a\0b" })).toEqual({ sessions: [] });
    const turn = clients[0].prompt(sessionId, script(["say", "working"], ["waitForCancel"], ["sleep", 200]));
    await until(() => expect(clients[0].text(sessionId)).toBe("working"));
    expect(await Promise.all(clients.map((client) => client.call("session/delete", { sessionId })))).toEqual([
      {},
      {},
      {},
    ]);
    expect((await turn).stopReason).toBe("cancelled");
  });
});
