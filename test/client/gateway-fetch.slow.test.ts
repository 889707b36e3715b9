import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { gatewayFetch } from "../../client/index.ts";
import { choose, connect, counted, refusal, report, script } from "../support/clients/client.ts";
import { scripted, until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const RESTORING = { agents: { scripted: scripted({ env: { RESTORE: "load" } }) } };

async function start(network, timeouts = {}, options = {}) {
  const client = await connect(network, { id: null, fetch: gatewayFetch(timeouts), ...options });
  return { client, sessionId: await client.newSession() };
}

/** A prompt that says "before", and then waits for `release`. */
async function heldPrompt(gateway, client, sessionId, ...rest) {
  const file = join(gateway.folder, `release-${sessionId}`);
  const answer = client.prompt(sessionId, script(["say", "before"], ["waitForFile", file], ...rest));
  answer.catch(() => {});
  await until(() => expect(client.text(sessionId)).toContain("before"));
  return { answer, release: () => writeFileSync(file, "") };
}

/** An HTTP proxy. `fault(incoming, body)` may give a status to answer with, before or after passing a request on. */
async function balancer(gateway, fault) {
  const server = createServer(async (incoming, response) => {
    const body = Buffer.concat(await incoming.toArray()).toString();
    const { instead, after, onAnswer } = fault(incoming, body) ?? {};
    if (instead) return response.writeHead(instead).end("<html>Try later</html>");
    const { method, headers } = incoming;
    const outgoing = request(gateway.url + incoming.url, { method, headers }, (answer) => {
      onAnswer?.();
      if (after) answer.resume().on("end", () => response.writeHead(after).end());
      else answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    });
    outgoing.on("error", () => response.destroy()).end(body);
    response.on("close", () => outgoing.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, token: gateway.token };
}

describe("on a faulty network", () => {
  test("two clients at one address each get a connection", async () => {
    const gateway = await sharedGateway();
    const clients = await Promise.all([start(gateway), start(gateway)]);
    const answers = clients.map(({ client, sessionId }, index) => client.prompt(sessionId, `I am ${index}`));
    expect((await Promise.all(answers)).map(({ text }) => text)).toEqual(["I am 0", "I am 1"]);
  });

  test("a prompt ends whole through sockets cut in the middle of events, and the next one works", async () => {
    const network = await tcpProxy(await sharedGateway());
    let chunks = 0;
    const handlers = { sessionUpdate: () => ++chunks % 40 === 0 && network.cut() };
    const { client, sessionId } = await start(network, {}, { handlers });
    const answer = await client.prompt(sessionId, script(["burst", 200, 50_000, 1]));
    expect(answer.stopReason).toBe("end_turn");
    expect(answer.text === counted(200, 50_000)).toBe(true);
    expect((await client.prompt(sessionId, "next")).text).toBe("next");
  });

  test("a stream that goes silent is replaced", async () => {
    const gateway = await sharedGateway();
    let streams = 0;
    const network = await tcpProxy(
      await balancer(gateway, ({ method }) => {
        if (method === "GET") streams++;
      }),
    );
    const { client, sessionId } = await start(network, { silenceTimeout: 1000 });
    const { answer, release } = await heldPrompt(gateway, client, sessionId, ["say", " after"]);
    network.stall();
    const before = streams;
    release();
    await until(() => expect(streams).toBeGreaterThan(before));
    network.resume();
    expect((await answer).text).toBe("before after");
  });

  test("a permission's answer gets through a cut", async () => {
    const network = await tcpProxy(await sharedGateway());
    const requestPermission = (asked) => {
      network.cut();
      return choose("allow_once")(asked);
    };
    const { client, sessionId } = await start(network, {}, { handlers: { requestPermission } });
    expect((await client.prompt(sessionId, script(["permission"]))).text).toBe("allow_once");
  });

  test("a balancer's errors and a 409 are waited out, and a prompt whose 202 was lost runs once", async () => {
    const faults = {
      GET: [{ instead: 409 }, { instead: 502 }, { instead: 503 }],
      initialize: [{ instead: 503 }, { after: 504 }],
      "session/prompt": [{ instead: 502 }, { after: 504 }, { after: 502 }],
    };
    const network = await balancer(await sharedGateway(), ({ method }, body) =>
      faults[body ? JSON.parse(body).method : method]?.shift(),
    );
    const { client, sessionId } = await start(network);
    expect((await client.prompt(sessionId, "once")).text).toBe("once");
    expect((await report(client, sessionId)).prompts).toEqual(["once", script(["report"])]);
    expect(Object.values(faults).flat()).toEqual([]);
  });

  test("an answer does not overtake its updates when a prompt gets through before the stream", async () => {
    let phase = "sound";
    const fault = ({ method }, body) => {
      if (method === "GET") return phase === "no stream" ? { instead: 503 } : undefined;
      if (!body.includes("session/prompt")) return undefined;
      if (phase !== "sound") return { onAnswer: () => enter("mended") };
      enter("no stream");
      network.cut();
      return { instead: 503 };
    };
    const enter = (next) => {
      phase = next;
    };
    const network = await tcpProxy(await balancer(await sharedGateway(), fault));
    const { client, sessionId } = await start(network);
    expect((await client.prompt(sessionId, "in order")).text).toBe("in order");
  });

  test("a cancel does not overtake a prompt that is being retried", async () => {
    let refusals = 0;
    const network = await balancer(await sharedGateway(), (_, body) =>
      body.includes("session/prompt") && ++refusals < 4 ? { instead: 503 } : undefined,
    );
    const { client, sessionId } = await start(network);
    const answer = client.prompt(sessionId, script(["waitForCancel"]));
    await until(() => expect(refusals).toBeGreaterThan(0));
    await client.acp.cancel({ sessionId });
    expect((await answer).stopReason).toBe("cancelled");
  });
});

describe("across restarts", () => {
  test("a prompt ends with an error after kill -9, and the next one works", async () => {
    const gateway = await sharedGateway(RESTORING);
    const { client, sessionId } = await start(gateway);
    const { answer } = await heldPrompt(gateway, client, sessionId);
    await gateway.restart("SIGKILL");
    await expect(answer).rejects.toMatchObject(refusal("turn_interrupted"));
    expect((await report(client, sessionId)).prompts).toHaveLength(2);
    expect(client.text(sessionId).match(/^before/g)).toHaveLength(1);
  });

  test("a watcher is told of updates that kill -9 took with it", async () => {
    const gateway = await sharedGateway({ ...RESTORING, timeouts: { sweep: "1h" } });
    const network = await tcpProxy(gateway);
    const { client: watcher, sessionId } = await start(network);
    await watcher.prompt(sessionId, "mine ");
    const { client: author } = await start(gateway);
    const { answer, release } = await heldPrompt(gateway, author, sessionId, ["say", " after"]);
    await until(() => expect(watcher.text(sessionId)).toBe("mine before"));
    network.stall();
    release();
    await answer;
    await gateway.stop("SIGKILL");
    const from = watcher.inbound.length;
    network.cut();
    network.resume();
    await gateway.start();
    await expect(watcher.prompt(sessionId, "next")).rejects.toMatchObject(refusal("stream_gap"));
    await watcher.load(sessionId);
    expect(watcher.text(sessionId, from)).toBe("mine before after");
  });

  test("a prompt sent while the gateway is down waits for it", async () => {
    const gateway = await sharedGateway();
    const { client, sessionId } = await start(gateway);
    await gateway.stop();
    const answer = client.prompt(sessionId, "patient");
    await gateway.start();
    expect((await answer).text).toBe("patient");
  });

  test("a prompt that a draining gateway refuses runs once on the next", async () => {
    const gateway = await sharedGateway(RESTORING);
    let sendings = 0;
    const network = await balancer(gateway, (_, body) => {
      if (body.includes("latecomer")) sendings++;
    });
    const { client, sessionId } = await start(network);
    const { answer, release } = await heldPrompt(gateway, client, await client.newSession());
    const stopped = gateway.stop();
    await until(async () => expect((await gateway.fetch("/v2/ready")).status).toBe(503));
    const late = client.prompt(sessionId, "latecomer");
    await until(() => expect(sendings).toBeGreaterThan(1));
    release();
    await stopped;
    await gateway.start();
    expect((await answer).stopReason).toBe("end_turn");
    expect((await late).text).toBe("latecomer");
    expect((await report(client, sessionId)).prompts).toEqual(["latecomer", script(["report"])]);
  });
});

describe("every request ends", () => {
  test("when the gateway stays away, and the client works when it is back", async () => {
    const gateway = await sharedGateway();
    const network = await tcpProxy(gateway);
    const { client, sessionId } = await start(network, { offlineTimeout: 4000 });
    const { answer, release } = await heldPrompt(gateway, client, sessionId);
    network.refuse(true);
    network.cut();
    const list = client.call("session/list");
    await Promise.all(
      [answer, list].map((call) => expect(call).rejects.toMatchObject(refusal("gateway_unreachable"))),
    );
    release();
    network.refuse(false);
    await until(async () => expect((await client.prompt(sessionId, "back")).text).toBe("back"));
  });

  test("when the connection is gone, and a new initialize starts another", async () => {
    const gateway = await sharedGateway();
    const { client, sessionId } = await start(gateway, {}, { id: "chosen" });
    const network = await tcpProxy(gateway);
    const other = await start(network, {}, { id: "other" });
    const { answer } = await heldPrompt(gateway, other.client, other.sessionId);
    network.refuse(true);
    network.cut();
    await gateway.fetch("/v2/rpc", { method: "DELETE", headers: { "x-acp-connection-id": "other" } });
    network.refuse(false);
    await expect(answer).rejects.toMatchObject(refusal("connection_not_found"));
    await expect(other.client.prompt(sessionId, "hi")).rejects.toMatchObject(refusal("connection_not_found"));
    await other.client.acp.initialize();
    expect((await other.client.prompt(sessionId, "anew")).text).toBe("anew");
    expect((await client.prompt(sessionId, "unmoved")).text).toContain("unmoved");
  });

  test("with a JSON-RPC error where the gateway answers with an HTTP one", async () => {
    const gateway = await sharedGateway({ auth: { tokens: [{ name: "ops", token: "right" }] } });
    await expect(start(gateway, {}, { token: "wrong" })).rejects.toMatchObject(refusal("unauthorized"));
    const { client, sessionId } = await start(gateway, {}, { token: "right" });
    const { answer } = await heldPrompt(gateway, client, sessionId);
    await gateway.reload({ auth: { tokens: [{ name: "ops", token: "rotated" }] } });
    await expect(answer).rejects.toMatchObject(refusal("unauthorized"));
  });

  test("a second client is told to make its own", async () => {
    const gateway = await sharedGateway();
    const fetch = gatewayFetch();
    const first = await start(gateway, {}, { fetch });
    await expect(start(gateway, {}, { fetch })).rejects.toThrow(/once for each client/);
    expect((await first.client.prompt(first.sessionId, "still here")).text).toBe("still here");
  });
});
