import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { choose, counted, refusal, script } from "../support/clients/client.ts";
import { connectRaw, EXTENSIONS } from "../support/clients/raw-client.ts";
import { until } from "../support/gateway.ts";
import { exitOf } from "../support/processes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const PERMISSION = "session/request_permission";
const FILES = { clientCapabilities: { fs: { readTextFile: true } } };

async function answer(client, kind) {
  const { id, params } = await client.received(PERMISSION);
  await client.post({ id, result: choose(kind)(params) });
}

async function attach(gateway, sessionId, hello = {}) {
  const client = await connectRaw(gateway, { hello });
  await client.load(sessionId);
  return client;
}

test("a turn goes on without its client, and a later one finds all of it", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const left = join(gateway.folder, "left");
  await client.start(sessionId, ["waitForFile", left], ["burst", 100]);
  await client.http({ method: "DELETE" });
  writeFileSync(left, "");
  await until(() => expect(gateway.logs.at(-1)).toMatchObject({ msg: "turn ended", stopReason: "end_turn" }));
  expect((await attach(gateway, sessionId)).text(sessionId)).toBe(counted(100));
});

test("a load in the middle of a turn goes live with no gap or repeat, and can cancel", async () => {
  const gateway = await sharedGateway();
  const prompter = await connectRaw(gateway);
  const sessionId = await prompter.newSession();
  const steps = [["burst", 1_000_000, 0, 1]];
  const turn = prompter.run(sessionId, ...steps);
  await prompter.said("20,");
  const joiners = await Promise.all([1, 2, 3].map(() => attach(gateway, sessionId, EXTENSIONS)));
  const seen = joiners[0].messages.length;
  await until(() => expect(joiners[0].messages.length).toBeGreaterThan(seen + 20));
  await joiners[0].cancel(sessionId);
  const { stopReason, text } = await turn;
  expect([stopReason, text]).toEqual(["cancelled", counted(text.split(",").length - 1)]);
  for (const joiner of joiners) {
    await joiner.received("_gateway/turn_ended");
    expect(joiner.text(sessionId)).toBe(text);
    expect(joiner.text(sessionId, 0, "user_message_chunk")).toBe(script(...steps));
  }
});

test("the prompting connection is asked permission, and the others see its prompt", async () => {
  const gateway = await sharedGateway();
  const prompter = await connectRaw(gateway);
  const sessionId = await prompter.newSession();
  const watcher = await attach(gateway, sessionId);
  const turn = prompter.run(sessionId, ["permission"]);
  await answer(prompter, "allow_once");
  await turn;
  await watcher.said("allow_once");
  expect(watcher.all(PERMISSION)).toEqual([]);
  expect(watcher.text(sessionId, 0, "user_message_chunk")).toBe(script(["permission"]));
  expect(prompter.text(sessionId, 0, "user_message_chunk")).toBe("");
});

test("when the prompter has gone the newest connection is asked, and the first answer wins", async () => {
  const gateway = await sharedGateway();
  const prompter = await connectRaw(gateway);
  const sessionId = await prompter.newSession();
  const older = await attach(gateway, sessionId);
  const newer = await attach(gateway, sessionId);
  const turn = await prompter.start(sessionId, ["permission"]);
  const { id } = await prompter.received(PERMISSION);
  prompter.drop();
  await answer(newer, "reject_once");
  await answer(prompter, "allow_once");
  await prompter.listen();
  await prompter.answerTo(turn);
  expect(prompter.text(sessionId)).toBe("reject_once");
  expect(prompter.all("$/cancel_request")).toEqual([{ requestId: id }]);
  expect(older.all(PERMISSION)).toEqual([]);
});

test("with nobody attached, a permission request waits for the next load, and follows its answer", async () => {
  const gateway = await sharedGateway();
  const prompter = await connectRaw(gateway);
  const sessionId = await prompter.newSession();
  await prompter.start(sessionId, ["permission"]);
  await prompter.received(PERMISSION);
  await prompter.http({ method: "DELETE" });
  const next = await attach(gateway, sessionId);
  await answer(next, "allow_once");
  await next.said("allow_once");
  expect(next.messages.map(({ method }) => method ?? "answer")).toEqual([
    "session/update",
    "answer",
    PERMISSION,
    "session/update",
  ]);
});

test("an unanswered permission request is rejected after timeouts.ask, and is no stall meanwhile", async () => {
  const gateway = await sharedGateway({ timeouts: { ask: "3s", stall: "2s" } });
  const client = await connectRaw(gateway, { hello: EXTENSIONS });
  const turn = await client.run(await client.newSession(), ["permission"]);
  expect(turn).toEqual({ stopReason: "end_turn", text: "reject_once" });
  expect(client.all("_gateway/permission_decided")).toMatchObject([{ decision: "deny", by: "timeout" }]);
});

test.each([
  ["closes", (client) => client.http({ method: "DELETE" })],
  ["loses its stream", (client) => client.drop()],
])("a request for a file fails when the only client that has files %s", async (_, leave) => {
  const gateway = await sharedGateway({ policy: { default: "allow" } });
  const client = await connectRaw(gateway, { hello: FILES });
  const sessionId = await client.newSession();
  const watcher = await attach(gateway, sessionId, EXTENSIONS);
  const read = ["request", "fs/read_text_file", { path: join(gateway.workspace, "notes.txt") }];
  await client.start(sessionId, read, ["say", "\n"], read);
  await client.received("fs/read_text_file");
  await leave(client);
  await watcher.received("_gateway/turn_ended");
  const unavailable = { error: refusal("client_unavailable") };
  expect(
    watcher
      .text(sessionId)
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toMatchObject([unavailable, unavailable]);
});

test("a silent turn is cancelled after timeouts.stall, and one that streams has no deadline", async () => {
  const client = await connectRaw(await sharedGateway({ timeouts: { stall: "2s" } }));
  const [silent, streaming] = [await client.newSession(), await client.newSession()];
  const long = client.run(streaming, ["burst", 100, 0, 30]);
  await expect(client.run(silent, ["waitForCancel"])).rejects.toMatchObject(refusal("agent_stalled"));
  expect(await long).toEqual({ stopReason: "end_turn", text: counted(100) });
  expect((await client.report(silent)).prompts).toHaveLength(2);
});

test("an agent that ignores a cancel is stopped, the turn ends, and the next prompt works", async () => {
  const client = await connectRaw(await sharedGateway({ timeouts: { cancel: "200ms" } }));
  const sessionId = await client.newSession();
  const { pid } = await client.report(sessionId);
  const turn = client.run(sessionId, ["say", "begun"], ["hang"]);
  await client.said("begun");
  await client.cancel(sessionId);
  expect((await turn).stopReason).toBe("cancelled");
  await exitOf(pid);
  expect((await client.run(sessionId, ["say", "next"])).text).toBe("next");
});

test("a turn's log line has its context, duration and stop reason, and none of its text", async () => {
  const gateway = await sharedGateway({ logLevel: "debug" });
  const client = await connectRaw(gateway);
  const session = await client.newSession();
  await client.run(session, ["say", "private words"]);
  await until(() =>
    expect(gateway.logs.find(({ msg }) => msg === "turn ended")).toMatchObject({
      ...{ user: gateway.nameOf("local"), agent: "scripted", session, connection: expect.any(String) },
      ...{ stopReason: "end_turn", durationMs: expect.any(Number) },
    }),
  );
  expect(gateway.stderr).not.toContain("private words");
});
