import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { gatewayFetch } from "../../client/index.ts";
import { connect, counted, refusal, report, script } from "../support/clients/client.ts";
import { connectRaw, promptOf, RawClient } from "../support/clients/raw-client.ts";
import { TRANSPORTS } from "../support/clients/transports.ts";
import { canCluster, startCluster } from "../support/cluster.ts";
import { until } from "../support/gateway.ts";
import { isRunning } from "../support/processes.ts";
import { query, startPostgres } from "../support/servers/postgres.ts";
import { TOKENS } from "../support/users.ts";

/** For the tests that wait for a lease to run out. */
const SHORT_LEASE = { timeouts: { lease: "3s" } };
const ENDLESS = script(["burst", 1_000_000, 0, 2]);

describe.skipIf(!canCluster)("a cluster whose parts fail", { timeout: 120_000 }, () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres.remove());

  const resilient = (target) => connect(target, { id: null, fetch: gatewayFetch() });

  /** A turn in full flow, its node, and a client that watches it from another. */
  async function midTurn(config = SHORT_LEASE) {
    const cluster = await startCluster(postgres, config);
    const client = await resilient(cluster.balancer);
    const sessionId = await client.newSession();
    const { pid } = await report(client, sessionId);
    const from = client.inbound.length;
    const turn = client.prompt(sessionId, ENDLESS).catch((error) => error);
    await until(() => expect(client.text(sessionId, from)).toContain("50,"));
    const [{ report: held }] = await query(
      cluster.database,
      "select report from nodes join sessions on node = nodes.id",
    );
    const holder = cluster.nodes.find(({ url }) => url === JSON.parse(held).url);
    const other = cluster.nodes.find((node) => node !== holder);
    const watcher = await connect(other);
    await watcher.load(sessionId, { _meta: { "acp-gateway": { turns: 1 } } });
    return {
      ...cluster,
      client,
      watcher,
      sessionId,
      pid,
      turn,
      holder,
      other,
      seen: () => client.text(sessionId, from),
    };
  }

  /** The interrupted turn, as a new client reads it from the log. */
  async function logged(node, sessionId) {
    const { turns } = await (await node.fetch(`/v2/sessions/${sessionId}/turns`)).json();
    const { messages } = turns[1];
    const chunks = messages.filter(({ params }) => params.update?.sessionUpdate === "agent_message_chunk");
    const text = chunks.map(({ params }) => params.update.content.text).join("");
    expect(text).toBe(counted(chunks.length));
    expect(messages.at(-1)).toMatchObject({
      method: "_gateway/turn_ended",
      params: { error: refusal("turn_interrupted") },
    });
    return text;
  }

  test("after kill -9 of a node, its session goes on elsewhere with all that clients saw", async () => {
    const { client, watcher, sessionId, turn, holder, other, seen } = await midTurn();
    await holder.stop("SIGKILL");
    expect(await turn).toMatchObject(refusal("turn_interrupted"));
    const text = await logged(other, sessionId);
    expect(text.startsWith(seen())).toBe(true);
    await until(() => expect(watcher.text(sessionId)).toBe(text));
    expect((await report(client, sessionId)).prompts).toHaveLength(3);
  });

  test("a node that wakes after its lease writes nothing more, and its worker ends before another node takes over", async () => {
    // The usual lease, since the worker has only its last sixteenth in which to end.
    const { watcher, sessionId, pid, turn, holder, other, seen } = await midTurn({});
    holder.child.kill("SIGSTOP");
    await until(async () =>
      expect((await (await other.fetch(`/v2/sessions/${sessionId}`)).json()).state).toBe("interrupted"),
    );
    expect(isRunning(pid)).toBe(false);
    const text = await logged(other, sessionId);
    expect((await watcher.prompt(sessionId, "taken over")).stopReason).toBe("end_turn");

    holder.child.kill("SIGCONT");
    expect(await turn).toMatchObject(refusal("turn_interrupted"));
    expect(await logged(other, sessionId)).toBe(text);
    // `turn_interrupted` has told it to load for the rest of that turn. It may hear the next one all the same.
    const heard = seen().replace(/taken over$/, "");
    expect(heard).toBe(text.slice(0, heard.length));
    expect(watcher.text(sessionId)).toBe(`${text}taken over`);
    const woken = await connect(holder);
    expect((await woken.prompt(sessionId, "back")).text).toBe("back");
  });

  test("a forwarded prompt whose node dies is not run again by the node that forwarded it", async () => {
    const [holder, forwarder] = (await startCluster(postgres, SHORT_LEASE)).nodes;
    // With no stream, the POST stays open for the whole turn.
    const client = new RawClient(holder);
    await client.call("initialize", { protocolVersion: 1 });
    const sessionId = await client.newSession();
    const watcher = await connectRaw(holder);
    await watcher.load(sessionId);
    client.gateway = forwarder;
    const go = join(holder.folder, "go");
    const prompt = promptOf(sessionId, ["say", "begun"], ["waitForFile", go]);
    const answer = client.call("session/prompt", prompt).catch((error) => error);
    await watcher.said("begun");
    await holder.stop("SIGKILL");
    writeFileSync(go, "");
    expect(await answer).toMatchObject(refusal("turn_interrupted"));
    expect(await (await forwarder.fetch(`/v2/sessions/${sessionId}`)).json()).toMatchObject({ turns: 1 });
  });

  test("a rolling restart under load fails no turn", async () => {
    const { nodes, balancer } = await startCluster(postgres);
    let isRolling = true;
    const work = async () => {
      const client = await resilient(balancer);
      const sessionId = await client.newSession();
      let turns = 0;
      for (; isRolling; turns++) {
        expect((await client.prompt(sessionId, script(["burst", 100, 0, 2]))).text).toBe(counted(100));
      }
      expect((await report(client, sessionId)).prompts).toHaveLength(turns + 1);
    };
    const roll = async () => {
      await until(() => expect(nodes.map(({ stderr }) => stderr).join()).toContain("turn ended"));
      for (const node of nodes) await node.restart();
    };
    const rolled = roll().finally(() => {
      isRolling = false;
    });
    await Promise.all([rolled, ...Array.from({ length: 6 }, work)]);
  });

  test("a reload reaches a node that drains, and ends a removed user's turn there", async () => {
    const { nodes, database } = await startCluster(postgres, {
      auth: { tokens: TOKENS },
      timeouts: { drain: "5m" },
    });
    const client = await TRANSPORTS["/acp over a WebSocket"](nodes[1], { token: "owner" });
    const turn = client
      .prompt(await client.open(), script(["say", "started"], ["waitForCancel"]))
      .catch(() => "cut");
    await until(() => expect(client.said()).toBe("started"));
    const stopped = nodes[1].stop();
    // Until the node that is asked has heard of the drain, it would reach the other one anyway.
    const drainers = "select 1 from nodes where report::json ->> 'draining' = 'true'";
    await until(async () => expect(await query(database, drainers)).toHaveLength(1));
    nodes[0].configure({ auth: { tokens: [TOKENS[0], TOKENS[2]] } });
    const reload = await nodes[0].fetch("/v2/reload", { token: "ops", method: "POST" });
    expect(await reload.json()).toMatchObject({ nodes: 3 });
    expect(await turn).toBe("cut");
    await stopped;
  });

  test("a turn outlives a quick restart of the database", async () => {
    const { client, sessionId, turn, seen } = await midTurn({});
    await postgres.stop();
    await postgres.start();
    const before = seen().length;
    await until(() => expect(seen().length).toBeGreaterThan(before + 100));
    await client.acp.cancel({ sessionId });
    const { stopReason, text } = await turn;
    expect(stopReason).toBe("cancelled");
    expect(text).toBe(counted(text.split(",").length - 1));
  });

  test("while the database is down requests fail clearly, and they recover by themselves", async () => {
    // With the usual lease, which outlasts the retries of an append.
    const { client, watcher, sessionId, turn, nodes, other, seen } = await midTurn({});
    await postgres.stop();
    try {
      expect(await turn).toMatchObject(refusal("storage_failed"));
      await expect(watcher.call("session/list")).rejects.toMatchObject(refusal("storage_failed"));
      expect((await other.fetch("/v2/ready")).status).toBe(503);
      // A lease that ran out just after the database was back would interrupt the next turn.
      for (const node of nodes) await until(() => expect(node.stderr).toContain("lease has run out"));
    } finally {
      await postgres.start();
    }
    const before = seen();
    expect((await client.prompt(sessionId, "again")).text).toMatch(/again$/);
    expect((await logged(other, sessionId)).startsWith(before)).toBe(true);
  });
});
