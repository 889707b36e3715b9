import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { agentReport, asked, chat, heldTurn, joinChat, textOf } from "../support/clients/chat.ts";
import { refusal, script } from "../support/clients/client.ts";
import { mcpClient } from "../support/clients/mcp-client.ts";
import { connectRaw, EXTENSIONS } from "../support/clients/raw-client.ts";
import { gateIn, postRun, queueRun, runWhen } from "../support/clients/runs.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

const QUEUE = { whenBusy: "queue" };
const STEER = { whenBusy: "steer" };
const agentWith = (env) => ({ agents: { scripted: scripted({ env }) } });
const promptOf = (sessionId, text, meta) => ({
  sessionId,
  prompt: [{ type: "text", text }],
  _meta: { "acp-gateway": meta },
});
const queuedIn = (client, texts) =>
  until(() => expect(client.snapshot.queued.map(({ text }) => text)).toEqual(texts));
const said = (client) => client.snapshot.turns.map(textOf);

test("queued prompts are shown to every client, run in order, and can be withdrawn by any", async () => {
  const gateway = await sharedGateway();
  const author = await chat(gateway);
  const early = await joinChat(gateway, author);
  const { release } = await heldTurn(gateway, author);
  await expect(early.sendMessage("plain")).rejects.toMatchObject({ code: "session_busy" });
  const replies = ["one", "two", "three"].map((text) => author.sendMessage(text, QUEUE));
  const hidden = author.sendMessage("secret", { ...QUEUE, hidden: "user" });
  for (const client of [author, early]) await queuedIn(client, ["one", "two", "three", ""]);
  const late = await joinChat(gateway, author);
  expect(late.snapshot.queued).toEqual(author.snapshot.queued.map((each) => ({ ...each, isOwn: false })));
  expect(author.snapshot).toMatchObject({ sending: undefined, queued: Array(4).fill({ isOwn: true }) });

  const { promptId } = late.snapshot.queued[1];
  expect([await late.withdraw(promptId), await late.withdraw(promptId)]).toEqual([true, false]);
  expect(await replies[1]).toEqual({ stopReason: "cancelled", text: "" });
  release();
  expect((await Promise.all([...replies, hidden])).map(({ text }) => text)).toEqual([
    "one",
    "",
    "three",
    "secret",
  ]);
  for (const client of [author, early, late]) {
    await until(() => expect(said(client)).toEqual(["before", "one", "three", "secret"]));
    await queuedIn(client, []);
    expect(client.snapshot.turns[1].parts[0]).toEqual({
      type: "user",
      content: [{ type: "text", text: "one" }],
    });
  }
});

test("a cancel ends the turn and not the queue, while a close or a cancelled request answers the prompt", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway, { hello: EXTENSIONS });
  const sessionId = await client.newSession();
  const queue = async (id, text) => {
    await client.post({
      id,
      method: "session/prompt",
      params: promptOf(sessionId, text, { ...QUEUE, promptId: id }),
    });
    await until(() => expect(client.all("_gateway/queue_changed").at(-1).queued.at(-1).promptId).toBe(id));
  };
  const withdrawn = { stopReason: "cancelled", _meta: { "acp-gateway": { withdrawn: true } } };
  await client.start(sessionId, ["say", "first"], ["waitForCancel"]);
  await client.said("first");
  await queue("kept", script(["say", "second"], ["waitForCancel"]));
  await queue("taken back", "x");
  await queue("closed", "x");
  const again = client.call("session/prompt", promptOf(sessionId, "x", { ...QUEUE, promptId: "kept" }));
  await expect(again).rejects.toMatchObject(refusal("session_busy"));
  await client.post({ method: "$/cancel_request", params: { requestId: "taken back" } });
  expect((await client.answerTo("taken back")).result).toEqual(withdrawn);
  await client.cancel(sessionId);
  await client.said("second");
  await client.call("session/close", { sessionId });
  expect((await client.answerTo("closed")).result).toEqual(withdrawn);
  expect((await client.answerTo("kept")).result).toEqual({ stopReason: "cancelled" });
});

test("a session queues 32 prompts, each past the policy, and its deletion answers them all", async () => {
  const gateway = await sharedUsers();
  const owner = { url: gateway.url, token: "owner" };
  const client = await chat(owner);
  client.sendMessage(script(["waitForCancel"])).catch(() => {});
  const outside = [{ type: "resource_link", name: "x", uri: `file://${gateway.workspaceOf("stranger")}/x` }];
  await expect(client.sendMessage(outside, QUEUE)).rejects.toMatchObject({ code: "path_denied" });
  const replies = Promise.allSettled(Array.from({ length: 32 }, () => client.sendMessage("x", QUEUE)));
  await expect(client.sendMessage("x", QUEUE)).rejects.toMatchObject({ code: "quota_exceeded" });
  const { sessionId, queued } = client.snapshot;
  const stranger = await connectRaw(gateway, { token: "stranger" });
  await expect(
    stranger.call("_gateway/withdraw", { sessionId, promptId: queued[0].promptId }),
  ).rejects.toMatchObject(refusal("session_not_found"));
  const deleted = gateway.fetch(`/v2/sessions/${sessionId}`, { method: "DELETE", token: "owner" });
  expect(new Set((await replies).map(({ value }) => value?.stopReason))).toEqual(new Set(["cancelled"]));
  expect((await deleted).status).toBe(204);
});

test("a queued prompt whose budget is gone by its turn fails in the log", async () => {
  const gateway = await sharedUsers({}, { budget: { tokens: 5, per: "month" } });
  const client = await chat({ url: gateway.url, token: "owner" });
  const { release } = await heldTurn(gateway, client, [
    "result",
    { stopReason: "end_turn", usage: { inputTokens: 9, outputTokens: 1 } },
  ]);
  const reply = client.sendMessage("too late", QUEUE).catch((error) => error);
  await queuedIn(client, ["too late"]);
  release();
  expect(await reply).toMatchObject({ code: "budget_exceeded" });
  expect(client.snapshot.turns[1]).toMatchObject({
    parts: [{ type: "user" }],
    error: { code: "budget_exceeded" },
  });
});

test("steer joins the running turn where the agent takes it, and is logged there for all", async () => {
  const gateway = await sharedGateway(agentWith({ STEERS: "yes" }));
  const first = await chat(gateway);
  const second = await joinChat(gateway, first);
  const { reply, release } = await heldTurn(gateway, first, ["say", "after"]);
  const steering = second.sendMessage("left", STEER);
  const raw = await connectRaw(gateway);
  await until(() => expect(said(first)).toEqual(["before(steered: left)"]));
  const answer = raw.call("session/prompt", promptOf(first.snapshot.sessionId, "right", STEER));
  await until(() => expect(said(first)[0]).toContain("right"));
  release();
  expect((await steering).turn.parts).toEqual((await reply).turn.parts);
  expect(await answer).toEqual({ stopReason: "end_turn", _meta: { "acp-gateway": { steered: true } } });
  const { turns } = (await joinChat(gateway, first)).snapshot;
  expect(turns.map(({ parts }) => parts.map(({ type }) => type).join())).toEqual([
    "user,text,user,text,user,text",
  ]);
  expect(turns[0].parts).toEqual(second.snapshot.turns[0].parts);
});

test.each([undefined, "late"])("steer is queued where the agent's steering is %s", async (STEERS) => {
  const gateway = await sharedGateway(agentWith(STEERS ? { STEERS } : {}));
  const client = await chat(gateway);
  const { release } = await heldTurn(gateway, client);
  const reply = client.sendMessage("next", STEER);
  await queuedIn(client, ["next"]);
  release();
  expect(await reply).toMatchObject({ text: "next", turn: { number: 2 } });
  expect((await agentReport(client)).prompts).toHaveLength(3);
});

test.each(["SIGKILL", "SIGTERM"])(
  "after a %s each queued prompt runs once, and is answered on either transport",
  async (signal) => {
    const gateway = await serve({ timeouts: { drain: "1ms" } });
    const client = await chat(gateway);
    const { sessionId } = client.snapshot;
    await heldTurn(gateway, client);
    const reply = client.sendMessage("over a socket", QUEUE);
    await queuedIn(client, ["over a socket"]);
    const raw = await connectRaw(gateway);
    await raw.post({ id: "open", method: "session/prompt", params: promptOf(sessionId, "over HTTP", QUEUE) });
    await queuedIn(client, ["over a socket", "over HTTP"]);
    const run = await queueRun(gateway, { sessionId, prompt: "in a run", ...QUEUE });
    await runWhen(gateway, run, {
      phase: "queued",
      startedAt: expect.any(String),
      results: [{ attempts: 1 }],
    });
    await queuedIn(client, ["over a socket", "over HTTP", "in a run"]);
    await gateway.restart(signal);

    await raw.listen({ lastEventId: null });
    expect(await reply).toMatchObject({ text: "over a socket" });
    expect((await raw.answerTo("open")).result).toMatchObject({ stopReason: "end_turn" });
    await runWhen(gateway, run, { results: [{ outcome: "succeeded", text: "in a run" }] });
    await until(() => expect(said(client)).toEqual(["before", "over a socket", "over HTTP", "in a run"]));
    await queuedIn(client, []);
  },
);

test("a run and an MCP call queue too, report only their own turn, and cancel no other", async () => {
  const gateway = await sharedGateway({ agents: { scripted: scripted({ pool: { maxProcesses: 1 } }) } });
  const client = await chat(gateway);
  const { sessionId } = client.snapshot;
  const { reply, release } = await heldTurn(gateway, client, ["say", "after"]);
  const run = await queueRun(gateway, { sessionId, prompt: "run", ...QUEUE });
  await queuedIn(client, ["run"]);
  const cancelled = await queueRun(gateway, { sessionId, prompt: "unwanted", ...QUEUE });
  const call = (await mcpClient("2025-11-25", gateway)).data("prompt", {
    sessionId,
    prompt: "call",
    ...QUEUE,
  });
  await queuedIn(client, ["run", "call"]);
  await gateway.fetch(`/v2/runs/${cancelled}/cancel`, { method: "POST" });
  await runWhen(gateway, cancelled, { results: [{ outcome: "cancelled" }] });
  await runWhen(gateway, run, { phase: "queued" });
  expect(await postRun(gateway, { sessionId, prompt: "x", model: "large", ...QUEUE })).toMatchObject({
    status: 400,
  });
  release();
  expect(await reply).toMatchObject({ stopReason: "end_turn" });
  await runWhen(gateway, run, { results: [{ outcome: "succeeded", text: "run" }] });
  expect(await call).toMatchObject({ results: [{ text: "call" }] });
});

test("more runs than a session queues wait their turn in order, and leave its questions to the person", async () => {
  const gateway = await sharedGateway();
  const gone = await chat(gateway);
  const { sessionId } = gone.snapshot;
  const { release } = await heldTurn(gateway, gone, ["permission"]);
  gone.close();
  const client = await joinChat(gateway, gone);
  const texts = Array.from({ length: 35 }, (_, index) => `run ${index}`);
  for (const prompt of texts) await queueRun(gateway, { sessionId, prompt, ...QUEUE });
  await queuedIn(client, ["run 0"]);
  release();
  (await asked(client)).respond("allow_once");
  await until(() => expect(said(client)).toEqual(["beforeallow_once", ...texts]));
});

test("so do those that were sent while their session was idle, and the pool full", async () => {
  const gateway = await sharedGateway({ agents: { scripted: scripted({ pool: { maxProcesses: 2 } }) } });
  const client = await chat(gateway);
  const { sessionId } = client.snapshot;
  const [batch, turn] = [gateIn(gateway.folder, "batch"), gateIn(gateway.folder, "turn")];
  const blocker = await queueRun(gateway, { prompt: script(batch.step), agents: ["scripted", "scripted"] });
  await runWhen(gateway, blocker, { phase: "turn" });
  const texts = Array.from({ length: 35 }, (_, index) => `run ${index}`);
  for (const prompt of [script(turn.step), ...texts])
    await queueRun(gateway, { sessionId, prompt, ...QUEUE });
  batch.open();
  await until(() => expect(client.snapshot.running).toBe(true));
  // It needs the pool too, so the follow-ups have had their chance to leave the queue by its end.
  await postRun(gateway, { prompt: "x" });
  expect(client.snapshot.queued).toEqual([]);
  turn.open();
  await until(() => expect(said(client)).toEqual(["", ...texts]));
});

test("a prompt that never reached the agent is told with the next, once, unless that is the same again", async () => {
  const broken = join(scratch(), "broken");
  const gateway = await sharedGateway(agentWith({ RESTORE: "resume", BROKEN_WHILE: broken }));
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const send = (text) => client.call("session/prompt", promptOf(sessionId, text));
  const failToSend = async (text) => {
    await client.call("session/close", { sessionId });
    writeFileSync(broken, "");
    await expect(send(text)).rejects.toMatchObject(refusal("agent_exited"));
    rmSync(broken);
  };
  await failToSend("Rename the module");
  await failToSend("Hello?");
  await send("Please continue");
  await failToSend("Now test it");
  await send("Now test it");
  await expect(client.run(sessionId, ["say", "begun"], ["exit", 1])).rejects.toMatchObject(
    refusal("agent_exited"),
  );
  expect((await client.report(sessionId)).prompts).toEqual([
    expect.stringMatching(/earlier.*\nRename the module\n.*\nHello\?\n.*\n\nPlease continue$/s),
    "Now test it",
    script(["say", "begun"], ["exit", 1]),
    script(["report"]),
  ]);
});

test("so is one that a slash command has passed by, with the prompt that steered that until it was stopped", async () => {
  const broken = join(scratch(), "broken");
  const gateway = await sharedGateway(agentWith({ RESTORE: "resume", BROKEN_WHILE: broken, STEERS: "yes" }));
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const send = (text, meta) => client.call("session/prompt", promptOf(sessionId, text, meta));
  await client.call("session/close", { sessionId });
  writeFileSync(broken, "");
  await expect(send("Rename the module")).rejects.toMatchObject(refusal("agent_exited"));
  rmSync(broken);
  const prompt = ["/review", script(["say", "begun"], ["waitForCancel"])].map((text) => ({
    type: "text",
    text,
  }));
  const command = client.call("session/prompt", { sessionId, prompt });
  await client.said("begun");
  const steering = send("Use tabs", STEER);
  await client.said("(steered: Use tabs)");
  await gateway.fetch(`/v2/sessions/${sessionId}/cancel`, { method: "POST" });
  await Promise.all([command, steering]);
  expect((await client.report(sessionId)).prompts.at(-1)).toMatch(/\nRename the module\n.*\nUse tabs\n/s);
});

test("so is one that waited for a worker when the gateway was killed", async () => {
  const gateway = await serve({ agents: { scripted: scripted({ pool: { maxProcesses: 1 } }) } });
  const client = await connectRaw(gateway, { hello: EXTENSIONS });
  const [waiting, busy] = [await client.newSession(), await client.newSession()];
  await client.start(busy, ["say", "at work"], gateIn(gateway.folder).step);
  await client.said("at work");
  await client.start(waiting, ["say", "The task"]);
  await client.heard(
    ({ method, params }) => method === "_gateway/turn_started" && params.sessionId === waiting,
  );
  await gateway.restart("SIGKILL");
  expect((await (await connectRaw(gateway)).report(waiting)).prompts).toEqual([
    expect.stringContaining("The task"),
  ]);
});
