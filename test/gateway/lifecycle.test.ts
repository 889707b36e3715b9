import { execFileSync } from "node:child_process";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { counted, refusal } from "../support/clients/client.ts";
import { connectRaw, EXTENSIONS, RawClient } from "../support/clients/raw-client.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { exitOf } from "../support/processes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

/** Each token is its user's name, then a digit. */
const withTokens = (...tokens) => ({
  auth: { tokens: tokens.map((token) => ({ name: token.slice(0, -1), token })) },
});

test("SIGTERM turns ready off, refuses new turns, lets the running one finish and ends streams cleanly", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const [running, idle] = [await client.newSession(), await client.newSession()];
  const finish = join(gateway.folder, "finish");
  const turn = await client.start(running, ["waitForFile", finish], ["burst", 5000]);
  expect((await gateway.fetch("/v2/ready")).status).toBe(200);
  const stopping = gateway.stop();
  await until(async () => expect((await gateway.fetch("/v2/ready")).status).toBe(503));
  await expect(client.run(idle)).rejects.toMatchObject(refusal("shutting_down"));
  await expect(client.newSession()).rejects.toMatchObject(refusal("shutting_down"));
  writeFileSync(finish, "");
  expect([await stopping, await client.ended]).toEqual([0, "cleanly"]);
  expect(await client.answerTo(turn)).toMatchObject({ result: { stopReason: "end_turn" } });
  expect(client.text(running)).toBe(counted(5000));
});

test("turns that outlast timeouts.drain, running or queued, end as interrupted", async () => {
  const agents = { scripted: scripted({ pool: { maxProcesses: 1 } }) };
  const gateway = await sharedGateway({ agents, timeouts: { drain: "100ms" } });
  const client = await connectRaw(gateway);
  const [queued, running] = [await client.newSession(), await client.newSession()];
  const turns = [await client.start(running, ["permission"], ["hang"]), await client.start(queued)];
  await client.received("session/request_permission");
  expect([await gateway.stop(), await client.ended]).toEqual([0, "cleanly"]);
  for (const turn of turns)
    expect(await client.answerTo(turn)).toMatchObject({ error: refusal("turn_interrupted") });
});

test("a reload lets a turn finish on its old worker, and gives the next one the new settings", async () => {
  const version = (VERSION) => scripted({ env: { RESTORE: "load", VERSION } });
  const gateway = await sharedGateway({ agents: { kept: version("1"), removed: scripted() } });
  const client = await connectRaw(gateway);
  const naming = (agent) => ({ _meta: { "sandboxagent.dev": { agent } } });
  const [sessionId, orphan] = [await client.newSession(), await client.newSession(naming("removed"))];
  const { pid } = await client.report(orphan);
  const reloaded = join(gateway.folder, "reloaded");
  const turn = client.run(sessionId, ["say", " "], ["waitForFile", reloaded], ["report"]);
  await client.said(" ");
  await gateway.reload({ agents: { kept: version("2"), added: scripted() } });
  writeFileSync(reloaded, "");
  expect(JSON.parse((await turn).text).env.VERSION).toBe("1");
  expect(await client.report(sessionId)).toMatchObject({ env: { VERSION: "2" }, prompts: { length: 2 } });
  await client.newSession(naming("added"));
  await expect(client.run(orphan)).rejects.toMatchObject(refusal("unknown_agent"));
  await client.load(orphan);
  await exitOf(pid);
});

test.each([
  ["a mistake", { ...withTokens("ops1"), timeouts: { idel: "1s" } }, /idel/],
  ["no token", {}, /let everyone in/],
])("a reload of a file with %s keeps the old config, and says why", async (_, config, reason) => {
  const gateway = await serve(withTokens("ops1"));
  const client = await connectRaw(gateway, { token: "ops1" });
  expect(await gateway.reload(config)).toMatchObject({ reason: expect.stringMatching(reason) });
  expect((await client.run(await client.newSession(), ["say", "fine"])).text).toBe("fine");
  expect((await new RawClient(gateway).listen()).status).toBe(401);
});

test("a removed token stops working at once, on open streams too, and its user's other token does not", async () => {
  const gateway = await sharedGateway(withTokens("ops1", "ops2", "guest1"));
  const [revoked, kept, guest] = await Promise.all(
    ["ops1", "ops2", "guest1"].map((token) => connectRaw(gateway, { token })),
  );
  const sessionId = await revoked.newSession();
  const reloaded = join(gateway.folder, "reloaded");
  const call = { sessionUpdate: "tool_call", toolCallId: "1", title: "make" };
  await guest.start(await guest.newSession(), ["waitForFile", reloaded], ["update", call], ["permission"]);
  await gateway.reload({ ...withTokens("ops2", "other1") });
  writeFileSync(reloaded, "");
  expect([await revoked.ended, await guest.ended]).toEqual(["cleanly", "cleanly"]);
  for (const client of [revoked, guest]) expect((await client.listen()).status).toBe(401);
  await until(() =>
    expect(gateway.logs).toContainEqual(
      expect.objectContaining({ user: gateway.nameOf("guest"), msg: "turn ended" }),
    ),
  );
  expect((await kept.run(sessionId, ["say", "news"])).text).toBe("news");
  expect(revoked.messages).toEqual([]);
});

test("a stream that waits for its connection does not open with a token that is removed meanwhile", async () => {
  const gateway = await sharedGateway(withTokens("ops1", "ops2"));
  const waiting = new RawClient(gateway, { id: "shared", token: "ops1" }).listen();
  await gateway.fetch("/v2/health");
  await gateway.reload(withTokens("ops2"));
  await new RawClient(gateway, { id: "shared", token: "ops2" }).call("initialize");
  expect((await waiting).ok).toBe(false);
});

test("retention deletes an untouched session with its worker, and spares a running one", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const running = await client.newSession();
  await client.start(running, ["waitForCancel"]);
  const old = await client.newSession();
  const { pid } = await client.report(old);
  await gateway.reload({ retention: "100ms" });
  await until(async () =>
    expect((await client.call("session/list")).sessions).toMatchObject([{ sessionId: running }]),
  );
  await expect(client.load(old)).rejects.toMatchObject(refusal("session_not_found"));
  await exitOf(pid);
});

test.runIf(process.platform === "linux")(
  "a full disk fails turns clearly, and corrupts nothing",
  async () => {
    const gateway = await serve({ agents: { scripted: scripted({ env: { RESTORE: "load" } }) } });
    const limitFiles = (bytes) => execFileSync("prlimit", [`--pid=${gateway.pid}`, `--fsize=${bytes}:`]);
    const client = await connectRaw(gateway);
    const sessionId = await client.newSession();
    limitFiles(statSync(join(gateway.dataDir, "gateway.db-wal")).size + 1_000_000);
    await expect(client.run(sessionId, ["burst", 5000, 1000])).rejects.toMatchObject(
      refusal("storage_failed"),
    );
    const seen = client.text(sessionId);
    expect(seen).not.toBe("");
    limitFiles(1);
    await expect(client.run(sessionId, ["say", "lost"])).rejects.toMatchObject(refusal("storage_failed"));
    await expect(client.newSession()).rejects.toMatchObject(refusal("storage_failed"));
    expect((await client.call("session/list")).sessions).toHaveLength(1);

    limitFiles("unlimited");
    expect((await client.run(sessionId, ["say", "mended"])).text).toBe("mended");
    await gateway.restart("SIGKILL");
    const reader = await connectRaw(gateway, { hello: EXTENSIONS });
    await reader.load(sessionId);
    expect(reader.text(sessionId)).toBe(`${seen}mended`);
    expect(reader.all("_gateway/turn_ended")).toMatchObject([
      { turn: 1, error: refusal("turn_interrupted") },
      { turn: 2, result: { stopReason: "end_turn" } },
    ]);
  },
);
