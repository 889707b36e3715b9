import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { TRANSPORTS } from "../support/clients/transports.ts";
import { canCluster, shareCluster } from "../support/cluster.ts";
import { until } from "../support/gateway.ts";
import { query } from "../support/servers/postgres.ts";
import { signInByHand, startProvider } from "../support/servers/provider.ts";
import { makeToken, revokeToken, whoIs } from "../support/tokens.ts";
import { TOKENS } from "../support/users.ts";

describe.skipIf(!canCluster)("sign-in on three nodes", () => {
  const sharedCluster = shareCluster();
  const askAll = (nodes, token) => Promise.all(nodes.map((node) => whoIs(node, token)));

  test("one node finishes what another began, and nodes that race renew a rotating token once", async () => {
    const provider = await startProvider({ member: {} }, { seconds: 1 });
    const { nodes, balancer } = await sharedCluster({ auth: { oidc: provider.oidc } });
    provider.register(balancer);
    const options = { finishAt: nodes[1], redirectUri: `${balancer.url}/ui/` };
    const { token } = await (await signInByHand(nodes[0], "member", options)).json();
    // The issuer would end the whole grant if it saw a refresh token twice.
    while (provider.state.renewals < 3) {
      for (const answer of await askAll([...nodes, ...nodes], token))
        expect(answer).toMatchObject({ name: "oidc:member" });
    }
    await nodes[2].fetch("/v2/sign-in/end", { token, json: { redirectUri: options.redirectUri } });
    await until(async () => expect(await askAll(nodes, token)).toMatchObject(Array(3).fill({ status: 401 })));
  });

  test("revoking ends a socket on another node, also when the news is lost", async () => {
    const { nodes, database } = await sharedCluster({ auth: { tokens: TOKENS } });
    const open = async (node) => {
      const { id, token } = await makeToken(nodes[0], "owner");
      const socket = await TRANSPORTS["/acp over a WebSocket"](node, { token });
      return { id, hasEnded: () => expect(socket.call("session/list", {})).rejects.toThrow() };
    };
    const [told, untold] = [await open(nodes[1]), await open(nodes[2])];
    await revokeToken(nodes[0], "ops", told.id);
    // Sooner than a node would find out by itself.
    await until(told.hasEnded, 10_000);
    await query(database, `delete from tokens where id = '${untold.id}'`);
    await until(untold.hasEnded, 40_000);
  }, 90_000);

  test("erasing through one node stops the user's agents and sockets on the others", async () => {
    const { nodes, database } = await sharedCluster({ auth: { tokens: TOKENS } });
    const name = nodes[0].nameOf("owner");
    const workspace = join(nodes[0].folder, "workspaces", name);
    const socket = await TRANSPORTS["/acp over a WebSocket"](nodes[2], { token: "owner" });
    const client = await connect(nodes[1], { token: "owner" });
    const sessionId = await client.newSession();
    const busy = script(["shell", "echo $PPID > pid", workspace], ["hang"]);
    await nodes[2].fetch("/v2/runs", { token: "owner", json: { prompt: "private" } });
    client.prompt(sessionId, busy).catch(() => {});
    const pid = await until(() => Number(/\d+/.exec(readFileSync(join(workspace, "pid"), "utf8"))[0]));

    const erase = (path) => nodes[0].fetch(`/v2/users/${name}/${path}`, { token: "ops", method: "DELETE" });
    expect((await erase("data/stop")).status).toBe(403);
    expect(await (await erase("data")).json()).toMatchObject({ sessions: 2, runs: 1, kept: [] });
    expect(() => process.kill(pid, 0)).toThrow();
    expect([workspace, join(nodes[0].dataDir, "homes", name)].filter(existsSync)).toEqual([]);
    await expect(socket.call("session/list", {})).rejects.toThrow();
    for (const table of ["sessions", "runs", "run_results"])
      expect(await query(database, `select 1 from ${table} where owner = '${name}'`), table).toEqual([]);
    expect(await askAll(nodes, "owner")).toMatchObject(Array(3).fill({ name }));
  });

  test("a reload through one node reaches all, and says where it failed", async () => {
    const { nodes } = await sharedCluster({ auth: { tokens: TOKENS } });
    const reload = async () => (await nodes[0].fetch("/v2/reload", { token: "ops", method: "POST" })).json();
    nodes[0].configure({ auth: { tokens: TOKENS }, prot: 1 });
    await until(async () => expect((await reload()).detail).toContain("0 of 3 nodes have reloaded"));
    expect((await reload()).detail).toContain(`On ${nodes[2].url}: `);
    const { failures } = await (await nodes[0].fetch("/v2/reload", { token: "ops" })).json();
    expect(failures).toHaveLength(3);

    nodes[0].configure({ auth: { tokens: [TOKENS[0], TOKENS[2]] } });
    expect(await reload()).toMatchObject({ nodes: 3, users: [{ change: "removed" }] });
    expect(await askAll(nodes, "owner")).toMatchObject(Array(3).fill({ status: 401 }));
  });
});
