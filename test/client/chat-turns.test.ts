import { describe, expect, test } from "vitest";
import WebSocket from "ws";
import {
  agentReport,
  asked,
  chat,
  chatClient,
  deltas,
  heldTurn,
  joinChat,
  textOf,
} from "../support/clients/chat.ts";
import { script } from "../support/clients/client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const tool = (fields) => ["update", { sessionUpdate: "tool_call_update", toolCallId: "t", ...fields }];
const lines = (count, word) => Array.from({ length: count }, (_, index) => `${word} ${index}\n`).join("");

describe("a message", () => {
  test("with a promptId runs once, whichever client sends it again", async () => {
    const gateway = await sharedGateway();
    const first = await chat(gateway);
    const { release } = await heldTurn(gateway, first);
    const send = (client) => client.sendMessage("once", { promptId: "mine", whenBusy: "queue" });
    const replies = [send(first)];
    await until(() => expect(first.snapshot.queued).toHaveLength(1));
    replies.push(send(await joinChat(gateway, first)));
    release();
    await Promise.all(replies);
    replies.push(send(await joinChat(gateway, first)));
    for (const reply of await Promise.all(replies))
      expect(reply).toMatchObject({ text: "once", turn: { number: 2, promptIds: ["mine"] } });
  });

  test("is not sent if the change of mode before it fails", async () => {
    const client = await chat(await sharedGateway(), { agent: "mock" });
    const [change, message] = await Promise.allSettled([
      client.setMode("nonsense"),
      client.sendMessage("hello"),
    ]);
    expect(change.status).toBe("rejected");
    expect(message).toEqual(change);
    expect(client.snapshot).toMatchObject({ turns: [], running: false });
  });
});

describe("a turn", () => {
  test("gives its events and parts in their true order", async () => {
    const client = await chat(await sharedGateway(), { agent: "mock" });
    const reply = await client.sendMessage("trigger-showcase");
    const names = client.events.map(({ name }) => name).filter((name, at, all) => name !== all[at - 1]);
    expect(names.join(" ")).toBe(
      "connection turn_started user_content thought_delta plan text_delta tool_update plan text_delta plan usage turn_completed",
    );
    expect(reply).toMatchObject({ stopReason: "end_turn", text: deltas(client) });
    expect(reply.turn.parts).toMatchObject([
      { type: "user", content: [{ type: "text", text: "trigger-showcase" }] },
      { type: "thought" },
      { type: "plan", entries: Array(3).fill({ status: "completed" }) },
      { type: "text", text: expect.stringMatching(/^The crash.*guard\.\n\n$/) },
      { type: "tool", toolCall: { kind: "edit", status: "completed", diffs: [{ added: 1, removed: 0 }] } },
      { type: "text", text: expect.stringMatching(/^## What changed/) },
    ]);
    expect(client.snapshot).toMatchObject({
      ...{ connection: "connected", agent: "mock", title: "trigger-showcase", running: false },
      ...{ turns: [reply.turn], usage: { used: 1200, size: 200_000 }, acceptsImages: true },
    });
  });

  test("merges a tool call's updates in its first place, and parses its diffs", async () => {
    const client = await chat(await sharedGateway());
    const content = [
      { type: "content", content: { type: "text", text: "done" } },
      { type: "diff", path: "/a", oldText: "one\ntwo\n", newText: "one\n2\nthree" },
      { type: "diff", path: "/new", oldText: null, newText: "fresh\n" },
      { type: "diff", path: "/rewritten", oldText: lines(1500, "old"), newText: lines(1500, "new") },
    ];
    const { turn } = await client.sendMessage(
      script(
        tool({ sessionUpdate: "tool_call", name: "write", title: "Write", kind: "edit", rawInput: { a: 1 } }),
        ["say", "meanwhile"],
        tool({ status: "in_progress", title: null, content }),
        tool({ status: "completed", rawOutput: 0 }),
      ),
    );
    const statuses = client.seen("tool_update").map(({ toolCall }) => toolCall.status);
    expect(statuses).toEqual(["pending", "in_progress", "completed"]);
    expect(turn.parts.map(({ type }) => type)).toEqual(["user", "tool", "text"]);
    const { toolCall } = turn.parts[1];
    expect(toolCall).toMatchObject({
      name: "write",
      title: "Write",
      input: { a: 1 },
      output: 0,
      text: "done",
    });
    expect(toolCall.diffs).toMatchObject([
      { path: "/a", isNew: false, added: 2, removed: 1 },
      { path: "/new", isNew: true, added: 1, removed: 0 },
      { added: 1500, removed: 1500 },
    ]);
    expect(toolCall.diffs[0].hunks).toEqual([
      [
        { type: "context", text: "one", oldNumber: 1, newNumber: 1 },
        { type: "removed", text: "two", oldNumber: 2 },
        { type: "added", text: "2", newNumber: 2 },
        { type: "added", text: "three", ending: "none", newNumber: 3 },
      ],
    ]);
  });

  test("passes over an agent's malformed updates", async () => {
    const client = await chat(await sharedGateway());
    const junk = [
      { sessionUpdate: "agent_message_chunk", content: null },
      { sessionUpdate: "agent_message_chunk", content: { type: "text", text: 7 } },
      { sessionUpdate: "plan", entries: "none" },
      { sessionUpdate: "tool_call", toolCallId: "t", title: {}, content: [null, { type: "diff" }] },
      { sessionUpdate: "from_the_future" },
    ];
    const reply = await client.sendMessage(script(...junk.map((it) => ["update", it]), ["say", "fine"]));
    expect(reply.text).toBe("fine");
  });

  test("that fails rejects with the code, and the next one works", async () => {
    const client = await chat(await sharedGateway());
    const error = { name: "GatewayError", code: "agent_exited" };
    await expect(client.sendMessage(script(["say", "so far"], ["exit", 1]))).rejects.toMatchObject(error);
    expect(client.snapshot.turns).toMatchObject([{ running: false, error, parts: [{}, { text: "so far" }] }]);
    expect((await client.sendMessage("next")).turn.contextRebuilt).toBe(true);
  });

  test("keeps others out until it completes, and no longer", async () => {
    const gateway = await sharedGateway();
    const client = await chat(gateway);
    const { release } = await heldTurn(gateway, client);
    for (const sender of [client, await joinChat(gateway, client)])
      await expect(sender.sendMessage("me too")).rejects.toMatchObject({ code: "session_busy" });
    const next = new Promise((resolve) => {
      const stop = client.on("turn_completed", () => {
        stop();
        resolve(client.sendMessage("queued"));
      });
    });
    release();
    expect((await next).text).toBe("queued");
  });

  test("takes content blocks, and refuses more than the gateway would", async () => {
    const client = await chat(await sharedGateway(), { agent: "mock" });
    await expect(client.sendMessage("é".repeat(2 ** 24))).rejects.toMatchObject({
      code: "message_too_large",
    });
    const content = [
      { type: "text", text: "look" },
      { type: "image", mimeType: "image/png", data: "AAAA" },
    ];
    const { text, turn } = await client.sendMessage(content);
    expect(text).toContain('"look [image]"');
    expect(turn.parts[0]).toEqual({ type: "user", content });
  });

  test("is cancelled by its sender, by another client, and before it is sent", async () => {
    const gateway = await sharedGateway();
    const client = await chat(gateway);
    for (const canceller of [client, await joinChat(gateway, client)]) {
      const reply = client.sendMessage(script(["say", "working"], ["waitForCancel"]));
      await until(() => expect(canceller.snapshot.turns.at(-1)).toMatchObject({ running: true }));
      await canceller.cancel();
      expect((await reply).stopReason).toBe("cancelled");
    }
    const reply = client.sendMessage("never");
    await client.cancel();
    expect(await reply).toEqual({ stopReason: "cancelled", text: "" });
    expect(client.snapshot).toMatchObject({ running: false, turns: { length: 2 } });
  });
});

describe("a permission request", () => {
  test("shows its diff, and is allowed, rejected or cancelled", async () => {
    const client = await chat(await sharedGateway(), { agent: "mock" });
    for (const [optionId, decision, text] of [
      ["allow", "allow", "Permission allowed."],
      ["reject", "deny", "Permission rejected."],
      [undefined, "cancelled", "Permission cancelled."],
    ]) {
      const reply = client.sendMessage("trigger-permission");
      const permission = await asked(client);
      expect(client.seen("permission_required").at(-1).permission).toBe(permission);
      expect(permission.toolCall).toMatchObject({
        title: "Edit notes.txt",
        diffs: [{ added: 1, removed: 1 }],
      });
      expect(() => permission.respond("maybe")).toThrow(/allow, always, reject/);
      permission.respond(optionId);
      expect(client.snapshot.permissions).toEqual([]);
      expect((await reply).turn.parts.slice(2)).toMatchObject([{ type: "decision", decision }, { text }]);
    }
  });

  test("goes away when the turn is cancelled, and to another client when its own leaves", async () => {
    const gateway = await sharedGateway();
    const client = await chat(gateway);
    const other = await joinChat(gateway, client);
    const first = client.sendMessage(script(["permission"]));
    await asked(client);
    await client.cancel();
    expect((await first).stopReason).toBe("cancelled");
    expect(client.snapshot.permissions).toEqual([]);

    const second = client.sendMessage(script(["permission"]));
    await asked(client);
    client.close();
    await expect(second).rejects.toMatchObject({ code: "closed" });
    (await asked(other)).respond("allow_once");
    await until(() => expect(textOf(other.snapshot.turns[1])).toBe("allow_once"));
  });
});

describe("settings and sign-in", () => {
  test.each([
    ["config options", "mock", "default", "mock-large"],
    ["fields of their own", "scripted", "ask", "large"],
  ])("mode and model are set as %s, and a joiner finds them", async (_, agent, firstMode, model) => {
    const gateway = await sharedGateway();
    const client = await chat(gateway, { agent });
    expect(client.snapshot.modes.current).toBe(firstMode);
    expect(client.snapshot.models.available.map(({ id }) => id)).toContain(model);
    await client.setMode("plan");
    await client.setModel(model);
    const settings = { modes: { current: "plan" }, models: { current: model } };
    expect(client.snapshot).toMatchObject(settings);
    expect((await joinChat(gateway, client)).snapshot).toMatchObject(settings);
  });

  test("a refused setting changes nothing, and the agent's own change is seen", async () => {
    const gateway = await sharedGateway();
    const mock = await chat(gateway, { agent: "mock" });
    await expect(mock.setModel("huge")).rejects.toThrow(/mock-small, mock-large/);
    expect(mock.snapshot.models.current).toBe("mock-small");
    const client = await chat(gateway);
    await client.sendMessage(
      script(["update", { sessionUpdate: "current_mode_update", currentModeId: "plan" }]),
    );
    expect(client.snapshot.modes.current).toBe("plan");
  });

  test("an agent that wants a sign-in gets one, also in a joined session of another agent than the default", async () => {
    const locked = scripted({ env: { FAULT: "needs-sign-in" }, passMeta: ["key"] });
    const gateway = await sharedGateway({ agents: { mock: { preset: "mock", pool: { warm: 0 } }, locked } });
    const methods = [{ id: "key", name: "Key" }];
    const client = chatClient(gateway, { agent: "locked" });
    await expect(client.connect()).rejects.toMatchObject({ code: "auth_required" });
    expect(client.seen("auth_required")).toMatchObject([{ methods }]);
    await client.authenticate("key", { key: "first" });
    await client.connect();
    expect(client.snapshot.authMethods).toBeUndefined();

    // The gateway keeps a sign-in in memory only.
    client.close();
    await gateway.restart();
    const joiner = await joinChat(gateway, client);
    await expect(joiner.sendMessage("hello")).rejects.toMatchObject({ code: "credentials_required" });
    expect(joiner.snapshot).toMatchObject({ agent: "locked", authMethods: methods, acceptsImages: false });
    await joiner.authenticate("key", { key: "second" });
    const { received } = await agentReport(joiner);
    expect(received).toContainEqual({
      method: "authenticate",
      params: { methodId: "key", _meta: { key: "second" } },
    });
  });
});

describe("connecting", () => {
  test("names the cause when it fails", async () => {
    const gateway = await sharedGateway({ auth: { tokens: [{ name: "ops", token: "right+/=" }] } });
    const token = "right+/=";
    for (const [options, code] of [
      [{ token: "wrong" }, "unauthorized"],
      [{ token, agent: "nobody" }, "unknown_agent"],
      [{ token, sessionId: "none" }, "session_not_found"],
      [{ token, cwd: "/etc" }, "path_denied"],
    ])
      await expect(chat(gateway, options)).rejects.toMatchObject({ code });
    await gateway.stop();
    await expect(chat(gateway, { token })).rejects.toMatchObject({ code: "gateway_unreachable" });
    expect(() => chatClient({ url: "localhost:2468" })).toThrow(/such as http/);
    expect(() => chatClient(gateway, { replay: { limit: 0 } })).toThrow(/counts turns/);
  });

  test("lazily makes no session until the first message", async () => {
    const client = await chat(await sharedGateway(), { lazy: true });
    expect((await client.listSessions()).sessions).toEqual([]);
    await client.sendMessage("first");
    expect((await client.listSessions()).sessions).toMatchObject([
      { sessionId: client.snapshot.sessionId, agent: "scripted", title: "first", state: "idle", turns: 1 },
    ]);
  });

  test("keeps an update that arrives in one read with the session's answer", async () => {
    const gateway = await sharedGateway({ agents: { early: scripted({ env: { FAULT: "early-updates" } }) } });
    class BusyReader extends WebSocket {
      emit(event, data, ...rest) {
        if (event !== "message") return super.emit(event, data, ...rest);
        if (String(data).includes("availableModes")) this.held = data;
        else for (const message of [this.held, data]) if (message) super.emit(event, message, false);
        return true;
      }
    }
    const client = await chat(gateway, { WebSocket: BusyReader });
    expect(client.snapshot.turns).toMatchObject([{ number: 0, parts: [{ text: "early" }] }]);
  });
});
