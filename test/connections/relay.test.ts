import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { choose, connect, refusal, report, script } from "../support/clients/client.ts";
import { connectRaw, EXTENSIONS, promptOf } from "../support/clients/raw-client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const TOOLS = { clientCapabilities: { fs: { readTextFile: true, writeTextFile: true }, terminal: true } };
const chunk = (text) => ({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
const lastOf = ({ received }, name) => received.findLast(({ method }) => method === name)?.params;

test("the published client's permissions, files and terminal serve the agent", async () => {
  const gateway = await sharedGateway();
  const path = join(gateway.workspace, "notes.txt");
  const calls = [];
  const giving = (result) => async (params) => calls.push(params) && result;
  const exit = { exitCode: 0 };
  const cases = [
    ["fs/read_text_file", { path }, "readTextFile", { content: "é\n" }],
    ["fs/write_text_file", { path, content: "new" }, "writeTextFile", {}],
    ["terminal/create", { command: "make" }, "createTerminal", { terminalId: "t" }],
    ["terminal/output", { terminalId: "t" }, "terminalOutput", { output: "ok", truncated: false }],
    ["terminal/wait_for_exit", { terminalId: "t" }, "waitForTerminalExit", exit],
    ["terminal/kill", { terminalId: "t" }, "killTerminal", {}],
    ["terminal/release", { terminalId: "t" }, "releaseTerminal", {}],
  ];
  const handlers = Object.fromEntries(cases.map(([, , name, result]) => [name, giving(result)]));
  handlers.requestPermission = choose("allow_once");
  const client = await connect(gateway, { hello: TOOLS, handlers });
  const sessionId = await client.newSession();
  for (const [method, params, , result] of cases) {
    const { text } = await client.prompt(sessionId, script(["request", method, params]));
    expect(JSON.parse(text)).toEqual({ result });
    expect(calls.at(-1)).toMatchObject({ sessionId, ...params });
  }
  expect((await client.prompt(sessionId, script(["permission"]))).text).toBe("allow_once");
  expect(lastOf(await report(client, sessionId), "initialize")).toMatchObject(TOOLS);
});

test.each([
  ["elicitation/create", { result: { action: "accept", content: { name: "x" } } }],
  ["_vendor/ask", { result: { _meta: { theirs: 1 } } }],
  ["_vendor/refused", { error: { code: 42, message: "No", data: [1] } }],
])("the agent's %s and its answer pass untouched", async (method, answer) => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const params = { message: "Name?", novel: [null], _meta: { vendor: true } };
  const turn = client.run(sessionId, ["request", method, params]);
  const request = await client.received(method);
  expect(request.params).toEqual({ sessionId, ...params });
  await client.post({ id: request.id, ...answer });
  expect(JSON.parse((await turn).text)).toEqual(answer);
});

test("unknown methods, update kinds, fields and _meta pass within a session", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const extra = { novel: { deep: [1] }, _meta: { vendor: "é\u2028\u2029\ud800\0" } };
  const update = { sessionUpdate: "hologram", ...extra };
  await client.run(
    sessionId,
    ["notify", "session/update", { update, ...extra }],
    ["notify", "_vendor/news", extra],
  );
  expect(client.all("session/update")).toEqual([{ sessionId, update, ...extra }]);
  expect(client.all("_vendor/news")).toEqual([{ sessionId, ...extra }]);

  expect(await client.call("_scripted/echo", { sessionId, ...extra })).toMatchObject({ echo: extra });
  await expect(client.call("_vendor/missing", { sessionId })).rejects.toMatchObject({ code: -32601 });
  await client.post({ method: "_vendor/hint", params: { sessionId, ...extra } });
  await until(async () =>
    expect(lastOf(await client.report(sessionId), "_vendor/hint")).toEqual({ sessionId: "s1", ...extra }),
  );

  const from = client.messages.length;
  const _meta = { ...extra._meta, "acp-gateway": { promptId: "ours" } };
  await client.call("session/prompt", { ...promptOf(sessionId, ["params"]), ...extra, _meta });
  expect(JSON.parse(client.text(sessionId, from))).toEqual({ ...extra, prompt: [expect.any(Number)] });
});

test("an agent's error reaches the client unchanged, and the session goes on", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const error = { code: 429, message: "Slow down", data: { seconds: 3 } };
  await expect(client.run(sessionId, ["fail", error])).rejects.toMatchObject(error);
  expect((await client.report(sessionId)).prompts).toHaveLength(2);
});

test("values of the wrong type from an agent or a client stop neither the gateway nor the session", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const odd = { toString: 1, valueOf: 1 };
  const updates = [
    null,
    7,
    { sessionUpdate: odd },
    { sessionUpdate: "tool_call", toolCallId: odd, title: odd },
  ];
  const steps = updates.map((update) => ["update", update]);
  expect((await client.run(sessionId, ...steps, ["say", "fine"])).text).toBe("fine");
  await expect(client.run(sessionId, ["fail", { code: odd, message: odd }])).rejects.toMatchObject({
    code: -32603,
  });
  const turn = client.run(sessionId, ["request", "_vendor/ask", {}]);
  await client.post({ id: (await client.received("_vendor/ask")).id, error: { code: odd, message: odd } });
  expect(JSON.parse((await turn).text).error.code).toBe(-32603);
  const untitled = await client.newSession();
  const prompt = [{ type: "text", text: odd }, ...promptOf(untitled, ["say", "fine"]).prompt];
  // The error is the agent's, so the prompt got that far.
  await expect(client.call("session/prompt", { sessionId: untitled, prompt })).rejects.toThrow(
    /^block\.text/,
  );
});

test("an agent cannot forge the gateway's notices or seqs, and a plain client is sent none", async () => {
  const gateway = await sharedGateway();
  const plain = await connectRaw(gateway);
  const sessionId = await plain.newSession();
  const extended = await connectRaw(gateway, { hello: EXTENSIONS });
  await extended.load(sessionId);
  const forged = { update: chunk("hi"), _meta: { "acp-gateway": { seq: 999 } } };
  await plain.run(sessionId, ["notify", "_gateway/turn_ended", {}], ["notify", "session/update", forged]);
  await extended.received("_gateway/turn_ended");
  expect(plain.messages.flatMap(({ params }) => params ?? [])).toEqual([{ sessionId, update: chunk("hi") }]);
  expect(
    extended.messages.slice(1).map(({ method, params }) => [method, params._meta["acp-gateway"].seq]),
  ).toEqual([
    ["_gateway/turn_started", 1],
    ["session/update", 2],
    ["session/update", 3],
    ["_gateway/turn_ended", 4],
  ]);
});

test("authenticate signs in each of the user's later workers", async () => {
  const client = await connectRaw(
    await sharedGateway({ agents: { a: scripted({ env: { FAULT: "needs-sign-in" } }) } }),
  );
  await expect(client.newSession()).rejects.toMatchObject({ code: -32000, message: "Sign in first" });
  await client.call("authenticate", { methodId: "key" });
  const reports = [
    await client.report(await client.newSession()),
    await client.report(await client.newSession()),
  ];
  expect(reports[0].pid).not.toBe(reports[1].pid);
  for (const seen of reports) expect(lastOf(seen, "authenticate")).toEqual({ methodId: "key" });
});

test("mode, model and options start at the config's defaults, can be set, and show in a load", async () => {
  const gateway = await sharedGateway({
    agents: { a: scripted({ defaultMode: "plan", defaultModel: "large" }) },
  });
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  expect(await client.report(sessionId)).toMatchObject({ mode: "plan", model: "large", effort: "low" });
  await client.call("session/set_mode", { sessionId, modeId: "ask" });
  await client.call("session/set_model", { sessionId, modelId: "small" });
  await client.call("session/set_config_option", { sessionId, configId: "effort", value: "high" });
  expect(await client.report(sessionId)).toMatchObject({ mode: "ask", model: "small", effort: "high" });
  expect(await (await connectRaw(gateway)).load(sessionId)).toMatchObject({
    modes: { currentModeId: "ask" },
    models: { currentModelId: "small" },
    configOptions: [{ id: "effort", currentValue: "high" }],
  });
});

test("$/cancel_request withdraws a client's request, and cancels a prompt", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const withdraw = (requestId) => client.post({ method: "$/cancel_request", params: { requestId } });
  const hanging = client.call("_scripted/hang", { sessionId }, { id: "slow" }).catch((error) => error);
  await until(async () => expect(lastOf(await client.report(sessionId), "_scripted/hang")).toBeDefined());
  await withdraw("slow");
  expect(await hanging).toMatchObject({ code: -32800, ...refusal("request_cancelled") });
  expect(lastOf(await client.report(sessionId), "$/cancel_request")).toEqual({
    requestId: expect.any(Number),
  });

  const turn = await client.start(sessionId, ["say", "begun"], ["waitForCancel"]);
  await client.said("begun");
  await withdraw(turn);
  expect(await client.answerTo(turn)).toMatchObject({ result: { stopReason: "cancelled" } });
});

test("$/cancel_request from the agent reaches the client under the client's id", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const signal = join(gateway.folder, "withdraw");
  const turn = client.run(await client.newSession(), ["withdraw", "_vendor/ask", signal]);
  const { id } = await client.received("_vendor/ask");
  writeFileSync(signal, "");
  expect(JSON.parse((await turn).text).error.code).toBe(-32800);
  expect(client.all("$/cancel_request")).toEqual([{ requestId: id }]);
});

test("updates from before session/new is answered, and from between turns, are sent and logged", async () => {
  const gateway = await sharedGateway({ agents: { a: scripted({ env: { FAULT: "early-updates" } }) } });
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  expect((await client.said("early")).params.sessionId).toBe(sessionId);
  await client.call("_scripted/say", { sessionId, text: ", idle" });
  const later = await connectRaw(gateway);
  await later.load(sessionId);
  await client.said(", idle");
  for (const reader of [client, later]) expect(reader.text(sessionId)).toBe("early, idle");
});

test("a fork starts with its source's history, and then goes its own way", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const source = await client.newSession();
  await client.run(source, ["say", "shared,"]);
  const fork = (params) => client.call("session/fork", { sessionId: source, cwd: "/", ...params });
  await expect(fork({ cwd: gateway.dataDir })).rejects.toMatchObject(refusal("path_denied"));
  const { sessionId: copy } = await fork();
  await client.run(copy, ["say", "copy"]);
  await client.run(source, ["say", "source"]);
  const reader = await connectRaw(gateway);
  await Promise.all([reader.load(source), reader.load(copy)]);
  expect([reader.text(source), reader.text(copy)]).toEqual(["shared,source", "shared,copy"]);
  expect((await client.report(copy)).prompts.slice(0, -1)).toEqual([
    script(["say", "shared,"]),
    script(["say", "copy"]),
  ]);
});

test("a second prompt gets session_busy, and a cancel settles the first one's permission request", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const turn = client.run(sessionId, ["permission"]);
  const { id } = await client.received("session/request_permission");
  await expect(client.run(sessionId, ["say", "second"])).rejects.toMatchObject(refusal("session_busy"));
  await client.cancel(sessionId);
  expect(await turn).toEqual({ stopReason: "cancelled", text: "cancelled" });
  expect(client.all("$/cancel_request")).toEqual([{ requestId: id }]);
  expect((await client.report(sessionId)).prompts).toHaveLength(2);
});

test("session/list pages through every session, newest first, and filters by cwd", async () => {
  const gateway = await sharedGateway({ agents: { a: scripted({ pool: { sessionsPerProcess: 64 } }) } });
  mkdirSync(join(gateway.workspace, "app"));
  const client = await connectRaw(gateway);
  const ids = [await client.newSession({ cwd: "app" })];
  while (ids.length < 60) ids.push(await client.newSession());
  await client.call("session/prompt", {
    sessionId: ids[0],
    prompt: [{ type: "text", text: "Fix\nthe build" }],
  });
  const first = await client.call("session/list");
  const second = await client.call("session/list", { cursor: first.nextCursor });
  expect([first.sessions.length, second.nextCursor]).toEqual([50, undefined]);
  const listed = [...first.sessions, ...second.sessions].map(({ sessionId }) => sessionId);
  expect(listed).toEqual([ids[0], ...ids.slice(1).reverse()]);
  expect((await client.call("session/list", { cwd: "app" })).sessions).toMatchObject([
    { sessionId: ids[0], cwd: join(gateway.workspace, "app"), title: "Fix the build" },
  ]);
});

test("load replays all, the last turns or what follows a seq, and resume replays nothing", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway, { hello: EXTENSIONS });
  const sessionId = await client.newSession();
  for (const word of ["a", "b", "c"]) await client.run(sessionId, ["say", word]);
  const replay = async (method, meta) => {
    const reader = await connectRaw(gateway);
    await reader.call(method, { sessionId, cwd: "/", _meta: { "acp-gateway": meta } });
    await reader.run(sessionId);
    return reader.text(sessionId);
  };
  expect(await replay("session/load", { turns: 1 })).toBe("c");
  const { seq } = (await client.said("a")).params._meta["acp-gateway"];
  expect(await replay("session/load", { after: seq })).toBe("bc");
  expect(await replay("session/load", {})).toBe("abc");
  expect(await replay("session/resume", {})).toBe("");
  await expect(replay("session/load", { after: 9999 })).rejects.toMatchObject(refusal("invalid_params"));
});

test.each(["session/close", "session/delete"])("%s ends the running turn", async (method) => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const turn = await client.start(sessionId, ["say", "begun"], ["waitForCancel"]);
  await client.said("begun");
  expect(await client.call(method, { sessionId })).toEqual({});
  expect(await client.answerTo(turn)).toMatchObject({ result: { stopReason: "cancelled" } });
  const next = await client.run(sessionId, ["say", "again"]).catch((error) => error);
  const isKept = method === "session/close";
  expect(next).toMatchObject(isKept ? { text: "again" } : refusal("session_not_found"));
  expect((await client.call("session/list")).sessions).toHaveLength(isKept ? 1 : 0);
});
