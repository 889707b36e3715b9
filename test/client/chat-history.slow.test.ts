import { cpSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { AgentChatClient } from "../../client/index.ts";
import { agentReport, asked, chat, deltas, heldTurn, joinChat, textOf } from "../support/clients/chat.ts";
import { counted, script } from "../support/clients/client.ts";
import { removeFolder } from "../support/folder.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const RESTORING = { agents: { scripted: scripted({ env: { RESTORE: "load" } }) } };
const states = (client) => client.seen("connection").map(({ state }) => state);
const texts = (client) => client.snapshot.turns.map(textOf);

describe("joining", () => {
  test("a late joiner gets the history, the rest of the running turn, and the others' prompts", async () => {
    const gateway = await sharedGateway();
    const first = await chat(gateway);
    await first.sendMessage("one");
    const { reply, release } = await heldTurn(gateway, first, ["say", " after"]);
    const late = await joinChat(gateway, first);
    expect(late.snapshot).toMatchObject({ running: true, title: "one" });
    release();
    await reply;
    await late.sendMessage("three");
    await until(() => expect(first.snapshot.turns).toEqual(late.snapshot.turns));
    expect(late.seen("text_delta").map(({ delta, replayed }) => [delta, replayed])).toEqual([
      ["one", true],
      ["before", true],
      [" after", false],
      ["three", false],
    ]);
    expect(first.seen("user_content")).toHaveLength(3);
    expect(first.seen("turn_completed")).toHaveLength(3);
  });

  test("loadSession leaves one session running and shows only the other", async () => {
    const gateway = await sharedGateway();
    const other = await chat(gateway, { agent: "mock" });
    await other.sendMessage("elsewhere");
    const client = await chat(gateway);
    const { sessionId } = client.snapshot;
    const { reply, release } = await heldTurn(gateway, client, ["say", " after"]);
    await client.loadSession(other.snapshot.sessionId);
    await expect(reply).rejects.toMatchObject({ code: "closed" });
    release();
    expect(client.snapshot).toEqual(other.snapshot);
    await client.loadSession(sessionId);
    await until(() => expect(texts(client)).toEqual(["before after"]));
  });

  test("a replay limit counts turns, and pages give the rest once each", async () => {
    const token = "secret";
    const gateway = await sharedGateway({ auth: { tokens: [{ name: "ops", token }] } });
    const author = await chat(gateway, { token });
    for (let turn = 1; turn <= 9; turn++) await author.sendMessage(script(["burst", turn]));
    const { sessionId, turns } = author.snapshot;
    const reader = await joinChat(gateway, author, { token, replay: { limit: 2 } });
    expect(reader.snapshot).toMatchObject({ turns: turns.slice(7), hasOlder: true });

    const fetchPage = (query) => AgentChatClient.fetchReplay(gateway.url, { sessionId, token, ...query });
    const page = await fetchPage({ before: 8, limit: 3 });
    const older = await fetchPage({ before: page.before, limit: 2 });
    for (const given of [older, page, page]) reader.prependMessages(given);
    expect(reader.snapshot.turns).toEqual(turns.slice(4));
    await Promise.all([reader.loadOlder(1), reader.loadOlder(1)]);
    expect(reader.snapshot.turns).toEqual(turns.slice(3));
    await reader.loadOlder();
    expect(reader.snapshot).toMatchObject({ turns, hasOlder: false });
    expect(reader.seen("turn_started")).toHaveLength(2);

    await reader.loadSession(sessionId, { replay: { limit: 1 } });
    expect(reader.snapshot.turns).toEqual(turns.slice(8));
    await expect(fetchPage({ token: "wrong" })).rejects.toMatchObject({ code: "unauthorized" });
    await expect(fetchPage({ sessionId: "none" })).rejects.toMatchObject({ code: "session_not_found" });
  });
});

describe("on a faulty network", () => {
  test("sockets cut in the middle of a turn lose and double nothing", async () => {
    const gateway = await sharedGateway();
    const network = await tcpProxy(gateway);
    const client = await chat(network);
    let chunks = 0;
    client.on("text_delta", () => ++chunks % 50 === 1 && network.cut());
    const reply = await client.sendMessage(script(["burst", 200, 20_000, 1]));
    expect(reply.text === counted(200, 20_000) && reply.text === deltas(client)).toBe(true);
    expect(states(client).slice(0, 4)).toEqual(["connecting", "connected", "reconnecting", "connected"]);
    expect(client.seen("user_content")).toHaveLength(1);
    expect(client.events.some(({ replayed }) => replayed)).toBe(false);
  });

  test("a message runs once, whether the cut came before or after it arrived", async () => {
    const gateway = await sharedGateway();
    const network = await tcpProxy(gateway);
    const client = await chat(network);
    const watcher = await joinChat(gateway, client);
    network.cut();
    expect((await client.sendMessage("lost")).text).toBe("lost");
    network.stall();
    const reply = client.sendMessage("arrived");
    await until(() => expect(watcher.seen("turn_completed")).toHaveLength(2));
    expect(client.snapshot).toMatchObject({ running: true, sending: [{ text: "arrived" }] });
    network.cut();
    network.resume();
    expect((await reply).text).toBe("arrived");
    expect(client.snapshot.turns).toEqual(watcher.snapshot.turns);
    expect((await agentReport(client)).prompts).toEqual(["lost", "arrived", script(["report"])]);
  });

  test("a waiting permission request is asked again, and the old one answers nothing", async () => {
    const network = await tcpProxy(await sharedGateway());
    const client = await chat(network);
    const reply = client.sendMessage(script(["permission"]));
    const old = await asked(client);
    network.cut();
    await until(() => expect(client.seen("permission_required")).toHaveLength(2));
    old.respond("allow_once");
    expect(client.snapshot.permissions).toHaveLength(1);
    client.snapshot.permissions[0].respond("reject_once");
    expect((await reply).text).toBe("reject_once");
  });

  test("a socket that goes silent is replaced", async () => {
    const gateway = await sharedGateway();
    await chat(gateway);
    const network = await tcpProxy(gateway);
    const client = await chat(network, { silenceTimeout: 3000 });
    network.stall();
    const reply = client.sendMessage("anyone there?");
    await until(() => expect(client.snapshot.connection).toBe("reconnecting"));
    network.resume();
    expect((await reply).text).toBe("anyone there?");
  });

  test("a call fails when the gateway stays away, and the client still catches up", async () => {
    const gateway = await sharedGateway();
    const network = await tcpProxy(gateway);
    const client = await chat(network, { offlineTimeout: 4000 });
    const { reply, release } = await heldTurn(gateway, client, ["say", " after"]);
    network.refuse(true);
    network.cut();
    release();
    await expect(reply).rejects.toMatchObject({ code: "gateway_unreachable" });
    network.refuse(false);
    await until(() => expect(texts(client)).toEqual(["before after"]));
  });

  test("a revoked token ends the retries, with an error event", async () => {
    const gateway = await sharedGateway({ auth: { tokens: [{ name: "ops", token: "old" }] } });
    const client = await chat(gateway, { token: "old" });
    await gateway.reload({ auth: { tokens: [{ name: "ops", token: "new" }] } });
    await until(() => expect(client.seen("error")).toMatchObject([{ error: { code: "unauthorized" } }]));
    expect(client.snapshot).toMatchObject({ connection: "disconnected", error: { code: "unauthorized" } });
  });
});

describe("across restarts", () => {
  test("kill -9 ends the turn with an error, keeps what was seen, and a waiting message goes on", async () => {
    const gateway = await sharedGateway(RESTORING);
    const client = await chat(gateway);
    const { reply } = await heldTurn(gateway, client);
    await gateway.restart("SIGKILL");
    await expect(reply).rejects.toMatchObject({ code: "turn_interrupted" });
    await gateway.stop("SIGKILL");
    const patient = client.sendMessage("patient");
    await gateway.start();
    await patient;
    expect(deltas(client)).toBe("beforepatient");
    expect(client.snapshot.turns).toEqual((await joinChat(gateway, client)).snapshot.turns);
    expect((await agentReport(client)).prompts).toHaveLength(3);
  });

  test("a draining gateway finishes one turn, and leaves another to the next", async () => {
    const gateway = await sharedGateway(RESTORING);
    const [busy, idle] = [await chat(gateway), await chat(gateway)];
    const { reply, release } = await heldTurn(gateway, busy, ["say", " after"]);
    const stopped = gateway.stop();
    await until(async () => expect((await gateway.fetch("/v2/ready")).status).toBe(503));
    const late = idle.sendMessage("latecomer");
    await until(() => expect(states(idle)).toContain("reconnecting"));
    release();
    await stopped;
    await gateway.start();
    expect((await reply).text).toBe("before after");
    await late;
    expect(texts(idle)).toEqual(["latecomer"]);
  });

  test("a gateway restored from a backup is followed back", async () => {
    const gateway = await serve();
    const client = await chat(gateway);
    await client.sendMessage("kept");
    await gateway.stop();
    cpSync(gateway.dataDir, `${gateway.dataDir}.old`, { recursive: true });
    await gateway.start();
    await client.sendMessage("forgotten");
    await gateway.stop();
    await removeFolder(gateway.dataDir);
    cpSync(`${gateway.dataDir}.old`, gateway.dataDir, { recursive: true });
    await until(() => expect(client.snapshot.connection).toBe("reconnecting"));
    await Promise.all([client.sendMessage("new"), gateway.start()]);
    expect(texts(client)).toEqual(["kept", "new"]);
  });
});
