import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { describe, expect, onTestFinished, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { refusal } from "../support/clients/client.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { hasSmallDisks, smallDisk } from "../support/small-disk.ts";
import { sharedUsers } from "../support/users.ts";

const listOf = async (client, params) => (await client.call("session/list", params)).sessions;
const idsOf = async (client, params) => (await listOf(client, params)).map(({ sessionId }) => sessionId);

test("session/delete succeeds when it is repeated, at once or later, and tells the agent once", async () => {
  const DELETES = join(scratch(), "deletes");
  const gateway = await sharedGateway({
    agents: { scripted: scripted({ env: { DELETES, RESTORE: "load" } }) },
  });
  const client = await connectRaw(gateway);
  const remove = (sessionId) => client.call("session/delete", { sessionId });
  const [first, last] = [await client.newSession(), await client.newSession()];
  const records = [(await client.report(first)).sessionId, (await client.report(last)).sessionId];
  await expect(remove(`${first}.child`)).rejects.toMatchObject(refusal("session_not_found"));
  await client.start(first, ["say", "working"], ["waitForCancel"], ["sleep", 200]);
  await client.said("working");
  expect(await Promise.all([first, first, first].map(remove))).toEqual([{}, {}, {}]);
  for (const id of [first, `${first}.child`, randomUUID(), "never", last])
    expect(await remove(id)).toEqual({});
  expect(await listOf(client)).toEqual([]);
  await until(() => expect(readFileSync(DELETES, "utf8").trim().split("\n")).toEqual(records));
});

test("session/list is empty for a folder that holds none of the user's sessions, and that is no denial", async () => {
  const gateway = await sharedUsers();
  const client = await connectRaw(gateway, { token: "owner" });
  const sessionId = await client.newSession();
  await (await connectRaw(gateway, { token: "stranger" })).newSession();
  const workspace = gateway.workspaceOf("owner");
  symlinkSync(".", join(workspace, "link"));
  for (const cwd of ["/home/me/project", gateway.workspaceOf("stranger"), "..", ".ssh", "C:\\app", "/a\0b"])
    expect(await client.call("session/list", { cwd }), cwd).toEqual({ sessions: [] });
  for (const cwd of ["/", workspace, `${workspace}/`, "link"])
    expect(await idsOf(client, { cwd }), cwd).toEqual([sessionId]);
  await expect(listOf(client, { cwd: "/outside", cursor: "made up" })).rejects.toMatchObject(
    refusal("invalid_params"),
  );
  expect(JSON.stringify(await gateway.audit("ops"))).not.toContain("deny");
});

test("session/list has the additionalDirectories of the last load that succeeded, in their order", async () => {
  const gateway = await sharedGateway({ agents: { scripted: scripted({ unsafeModes: ["yolo"] }) } });
  const [a, b] = ["a", "b"].map((name) => join(gateway.workspace, name));
  for (const folder of [a, b]) mkdirSync(folder);
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession({ additionalDirectories: [b, "a"] });
  const listed = async () => (await listOf(client))[0].additionalDirectories ?? [];
  expect(await listed()).toEqual([b, a]);
  for (const refused of [
    { _meta: { "acp-gateway": { after: 9999 } } },
    { configOptions: [{ configId: "mode", value: "yolo" }] },
  ]) {
    await expect(client.load(sessionId, { additionalDirectories: [a], ...refused })).rejects.toThrow();
    expect(await listed()).toEqual([b, a]);
  }
  await client.load(sessionId, { additionalDirectories: [a] });
  expect(await listed()).toEqual([a]);
  await client.load(sessionId);
  expect(await listed()).toEqual([]);
});

test("session/close stops a verify, as a cancel does", async () => {
  const { client, open } = await withRepository({ app: { verify: "sleep 30" } });
  const session = await open();
  const verifying = client.call("_gateway/verify", { sessionId: session.id }).catch((error) => error);
  await until(async () => expect(await session.json("")).toMatchObject({ state: "running" }));
  await client.call("session/close", { sessionId: session.id });
  expect(await verifying).toMatchObject(refusal("request_cancelled"));
});

test("a first option that the agent does not take is passed over, and a malformed one is refused", async () => {
  const client = await connectRaw(await sharedGateway({ agents: { mock: { preset: "mock" } } }));
  const open = (...configOptions) => client.call("session/new", { cwd: "/", mcpServers: [], configOptions });
  const model = { configId: "model", value: "mock-large" };
  for (const malformed of [[model, model], [{ configId: "model" }]])
    await expect(open(...malformed)).rejects.toMatchObject(refusal("invalid_params"));
  const { sessionId, configOptions } = await open({ configId: "unknown", value: "x" }, model);
  expect(configOptions).toContainEqual(expect.objectContaining({ id: "model", currentValue: "mock-large" }));
  expect(await idsOf(client)).toEqual([sessionId]);
});

test("a fork at a cursor has the turns before it, and goes on from there", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const source = await client.newSession();
  for (const cursorId of ["a", "b", "c"])
    await client.run(source, ["update", { sessionUpdate: "cursor_update", cursorId }], ["say", cursorId]);
  for (const [cursorId, text, turns] of [
    ["a", "!", 1],
    ["c", "ab!", 3],
  ]) {
    const { sessionId } = await client.call("session/fork", { sessionId: source, cwd: "/", cursorId });
    await client.run(sessionId, ["say", "!"]);
    const reader = await connectRaw(gateway);
    expect((await reader.load(sessionId))._meta["acp-gateway"].turns).toBe(turns);
    expect(reader.text(sessionId)).toBe(text);
  }
});

describe("an opening that fails leaves no session", () => {
  test.skipIf(!hasSmallDisks)("when the disk has no room for a fork's history", async () => {
    const disk = await smallDisk(40);
    const config = { dataDir: disk.path, agents: { scripted: scripted() } };
    const gateway = await disk.inside(() => serve(config));
    const client = await connectRaw(gateway);
    const sessionId = await client.newSession();
    await client.run(sessionId, ["burst", 900, 20_000]);
    await expect(client.call("session/fork", { sessionId, cwd: "/" })).rejects.toMatchObject(
      refusal("storage_failed"),
    );
    expect(await idsOf(client)).toEqual([sessionId]);
  });

  test("when the database fails at that moment, once it is back", async () => {
    const agents = { scripted: scripted({ pool: { maxProcesses: 1, warm: 0, sessionsPerProcess: 1 } }) };
    const gateway = await serve({ agents, timeouts: { sweep: "200ms" } });
    const client = await connectRaw(gateway);
    const busy = await client.newSession();
    await client.start(busy, ["say", "working"], ["waitForCancel"]);
    await client.said("working");
    const waiting = client
      .call("session/new", { cwd: "/", mcpServers: [] }, { id: "new" })
      .catch((error) => error);
    await until(async () => expect(await idsOf(client)).toHaveLength(2));
    const db = new Sqlite(join(gateway.dataDir, "gateway.db"));
    onTestFinished(() => void db.close());
    db.exec("pragma busy_timeout = 5000; begin immediate");
    await client.post({ method: "$/cancel_request", params: { requestId: "new" } });
    expect(await waiting).toMatchObject(refusal("request_cancelled"));
    db.exec("rollback");
    await until(async () => expect(await idsOf(client)).toEqual([busy]));
    await client.cancel(busy);
  });

  test("nor the agent's copy of the conversation, when the agent refuses a fork's settings", async () => {
    const DELETES = join(scratch(), "deletes");
    const script = `
      import { appendFileSync } from "node:fs";
      import { createInterface } from "node:readline";
      const answers = {
        initialize: () => ({ protocolVersion: 1, agentCapabilities: { sessionCapabilities: { fork: {}, delete: {} } } }),
        "session/new": () => ({ sessionId: "source" }),
        "session/prompt": () => ({ stopReason: "end_turn" }),
        "session/fork": () => ({ sessionId: "copy", configOptions: [{ id: "big", name: "x".repeat(2e6) }] }),
        "session/delete": ({ sessionId }) => appendFileSync(process.env.DELETES, sessionId) ?? {},
      };
      for await (const line of createInterface({ input: process.stdin })) {
        const { id, method, params } = JSON.parse(line);
        console.log(JSON.stringify({ jsonrpc: "2.0", id, result: answers[method](params) }));
      }`;
    const agent = { ...scripted({ env: { DELETES } }), args: ["--input-type=module", "-e", script] };
    const client = await connectRaw(await sharedGateway({ agents: { agent } }));
    const sessionId = await client.newSession();
    await client.run(sessionId);
    await expect(client.call("session/fork", { sessionId, cwd: "/" })).rejects.toMatchObject(
      refusal("message_too_large"),
    );
    expect(await idsOf(client)).toEqual([sessionId]);
    await until(() => expect(readFileSync(DELETES, "utf8")).toBe("copy"));
  });
});
