import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { counted, refusal, script } from "../support/clients/client.ts";
import { connectRaw, EXTENSIONS, promptOf, RawClient } from "../support/clients/raw-client.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const RESTORING = { agents: { scripted: scripted({ env: { RESTORE: "load" } }) } };
const RETRY = { "x-acp-retry": "1" };

test("an agent's death ends its turn, in the log too, and the next prompt restores the session", async () => {
  const gateway = await sharedGateway(RESTORING);
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const steps = [
    ["burst", 500],
    ["exit", 7, `${"noise\n".repeat(2000)}out of cheese`],
  ];
  const error = {
    data: { code: "agent_exited", exitCode: 7, stderr: expect.stringMatching(/out of cheese$/) },
  };
  await expect(client.run(sessionId, ...steps)).rejects.toMatchObject(error);
  expect(client.text(sessionId)).toBe(counted(500));
  expect((await client.report(sessionId)).prompts).toEqual([script(...steps), script(["report"])]);
  const reader = await connectRaw(gateway, { hello: EXTENSIONS });
  await reader.load(sessionId);
  expect(reader.all("_gateway/turn_ended")).toMatchObject([
    { error },
    { result: { stopReason: "end_turn" } },
  ]);
});

test("a killed agent's permission request is taken back from the client", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const { pid } = await client.report(sessionId);
  const turn = await client.start(sessionId, ["permission"]);
  const { id } = await client.received("session/request_permission");
  process.kill(pid, "SIGKILL");
  expect((await client.answerTo(turn)).error.data).toMatchObject({ code: "agent_exited", signal: "SIGKILL" });
  expect(client.all("$/cancel_request")).toEqual([{ requestId: id }]);
});

test("after kill -9, a session has all that a client saw, is marked interrupted, and goes on", async () => {
  const gateway = await sharedGateway(RESTORING);
  const before = await connectRaw(gateway);
  const sessionId = await before.newSession();
  const endless = ["burst", 1_000_000, 0, 1];
  await before.start(sessionId, endless);
  await before.said("100,");
  await gateway.restart("SIGKILL");
  const after = await connectRaw(gateway, { hello: EXTENSIONS });
  expect((await after.call("session/list")).sessions).toMatchObject([
    { sessionId, _meta: { "acp-gateway": { state: "interrupted" } } },
  ]);
  await after.load(sessionId);
  expect(after.text(sessionId).startsWith(before.text(sessionId))).toBe(true);
  expect(after.all("_gateway/turn_ended")).toMatchObject([{ error: refusal("turn_interrupted") }]);
  expect((await after.report(sessionId)).prompts).toEqual([script(endless), script(["report"])]);
});

test("a second gateway cannot open the data folder, and harms nothing of the first's", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const { pid } = await client.report(sessionId);
  await expect(serve({ dataDir: gateway.dataDir })).rejects.toThrow(
    "Another gateway is using the data folder",
  );
  expect((await client.report(sessionId)).pid).toBe(pid);
});

test("a restarted gateway adopts a connection, and fails the prompt that kill -9 cut short", async () => {
  const gateway = await sharedGateway(RESTORING);
  const client = await connectRaw(gateway, { hello: { clientCapabilities: { terminal: true } } });
  const sessionId = await client.newSession();
  const turn = await client.start(sessionId, ["burst", 50], ["hang"]);
  await client.said("49,");
  await gateway.restart("SIGKILL");
  await client.listen();
  expect(await client.answerTo(turn)).toMatchObject({ error: refusal("turn_interrupted") });
  expect(client.text(sessionId)).toBe(counted(50));
  expect((await client.report(sessionId)).received[0].params.clientCapabilities).toEqual({ terminal: true });
});

test.each(["SIGTERM", "SIGKILL"])(
  "a turn that ended while its client was away is delivered after %s",
  async (signal) => {
    const gateway = await sharedGateway();
    const client = await connectRaw(gateway);
    const sessionId = await client.newSession();
    const away = join(gateway.folder, "away");
    const turn = await client.start(sessionId, ["say", "begun,"], ["waitForFile", away], ["burst", 50]);
    await client.said("begun,");
    client.drop();
    writeFileSync(away, "");
    await until(() => expect(gateway.stderr).toContain("turn ended"));
    // Commits are in order, so after this one the drop is recorded. A kill before that is told as a gap.
    await (await connectRaw(gateway)).newSession();
    await gateway.restart(signal);
    await client.listen();
    expect(await client.answerTo(turn)).toMatchObject({ result: { stopReason: "end_turn" } });
    expect(client.text(sessionId)).toBe(`begun,${counted(50)}`);
  },
);

test("a client that only watched when the gateway was killed is told of what it missed", async () => {
  const gateway = await sharedGateway();
  const [watcher, prompter] = [await connectRaw(gateway), await connectRaw(gateway)];
  const sessionId = await watcher.newSession();
  await watcher.run(sessionId, ["say", "its own turn"]);
  await prompter.start(sessionId, ["burst", 10], ["hang"]);
  await watcher.said("9,");
  await gateway.restart("SIGKILL");
  const from = watcher.messages.length;
  await watcher.listen({ lastEventId: watcher.eventIds.at(-6) });
  // It is sent the rest if the connection's record happens to be up to date.
  const outcome = await watcher.run(sessionId).then(
    () => watcher.text(sessionId, from),
    (error) => error.data.code,
  );
  expect(["stream_gap", "5,6,7,8,9,"]).toContain(outcome);
});

test("a retried prompt runs once, while it runs, after it has ended and after a restart", async () => {
  const gateway = await sharedGateway(RESTORING);
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const params = promptOf(sessionId, ["say", "begun"], ["waitForCancel"]);
  const send = (headers) => client.post({ id: "once", method: "session/prompt", params }, headers);
  await Promise.all([send(RETRY), send(RETRY)]);
  await client.said("begun");
  await client.cancel(sessionId);
  await client.answerTo("once");
  await send(RETRY);
  // The first attempt, which a slow network has held until now.
  await send();
  expect(client.messages.filter(({ id }) => id === "once")).toMatchObject([
    { result: { stopReason: "cancelled" } },
  ]);
  await gateway.restart("SIGKILL");
  await client.listen();
  await send(RETRY);
  expect((await client.report(sessionId)).prompts).toHaveLength(2);
});

test("a retry of a prompt that was answered in the body gets that answer from the log", async () => {
  const gateway = await sharedGateway();
  const client = new RawClient(gateway);
  await client.call("initialize");
  const params = promptOf(await client.newSession(), ["fail", { code: 1, message: "The one answer" }]);
  for (const headers of [{}, RETRY]) {
    await expect(client.call("session/prompt", params, { id: "once", headers })).rejects.toThrow(
      "The one answer",
    );
    await gateway.restart();
  }
  expect((await client.call("session/list")).sessions[0]._meta["acp-gateway"].turns).toBe(1);
});

test("a repeated promptId is refused on any connection, also after kill -9", async () => {
  const gateway = await sharedGateway();
  const sessionId = await (await connectRaw(gateway)).newSession();
  const send = async (promptId) =>
    (await connectRaw(gateway)).call("session/prompt", {
      ...promptOf(sessionId),
      _meta: { "acp-gateway": { promptId } },
    });
  await send("first");
  await expect(send("first")).rejects.toMatchObject(refusal("session_busy"));
  await gateway.restart("SIGKILL");
  await expect(send("first")).rejects.toMatchObject(refusal("session_busy"));
  expect((await send("second")).stopReason).toBe("end_turn");
});
