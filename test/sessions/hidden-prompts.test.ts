import { expect, test } from "vitest";
import { agentReport, asked, chat, joinChat, textOf } from "../support/clients/chat.ts";
import { connect, script } from "../support/clients/client.ts";
import { until } from "../support/gateway.ts";
import { sharedUsers } from "../support/users.ts";

const token = "owner";
const PRIMER = [
  { type: "text", text: "the primer" },
  {
    type: "text",
    text: script(
      ["update", { sessionUpdate: "tool_call", toolCallId: "t", title: "Study" }],
      ["say", "understood"],
    ),
  },
];

test.each([
  ["user", [["tool", "text"]]],
  ["assistant", [["user"]]],
  ["turn", []],
])("hidden: %s is shown to nobody, live, replayed or paged, and is audited", async (hidden, shown) => {
  const gateway = await sharedUsers();
  const sender = await chat(gateway, { token });
  const { sessionId } = sender.snapshot;
  const watcher = await joinChat(gateway, sender, { token });
  const reply = await sender.sendMessage(PRIMER, { hidden });
  expect(reply).toMatchObject({ stopReason: "end_turn", text: hidden === "user" ? "understood" : "" });
  await sender.sendMessage("hello");
  await until(() => expect(watcher.seen("turn_completed")).toHaveLength(2));
  const replayed = await joinChat(gateway, sender, { token });
  const paged = await joinChat(gateway, sender, { token, replay: { limit: 1 } });
  await paged.loadOlder();

  for (const { snapshot } of [sender, watcher, replayed, paged]) {
    expect(snapshot.turns.map(({ parts }) => parts.map(({ type }) => type))).toEqual([
      ...shown,
      ["user", "text"],
    ]);
    expect(snapshot.title).toBe(hidden === "assistant" ? "the primer" : "hello");
  }
  const stock = await connect(gateway, { token });
  await stock.load(sessionId);
  expect(JSON.stringify(stock.inbound).includes("the primer")).toBe(hidden === "assistant");
  expect(stock.text(sessionId)).toBe(hidden === "user" ? "understoodhello" : "hello");

  expect((await agentReport(sender)).prompts[0]).toContain("the primer");
  expect((await gateway.audit("ops", { event: "hidden_prompt" })).records).toMatchObject([
    { user: gateway.nameOf("owner"), sessionId, subject: { hidden, turn: 1 } },
  ]);
});

test("a hidden turn is in the log, so an agent that lost the conversation is primed again", async () => {
  const client = await chat(await sharedUsers(), { token });
  await client.sendMessage(PRIMER, { hidden: "turn" });
  await expect(client.sendMessage(script(["exit", 1]), { hidden: "turn" })).rejects.toThrow();
  expect(client.snapshot.turns).toMatchObject([{ number: 2, parts: [], error: { code: "agent_exited" } }]);
  expect((await agentReport(client)).prompts[0]).toContain("the primer");
});

test("a permission request in a hidden turn is asked, even after an earlier 'always'", async () => {
  const gateway = await sharedUsers();
  const client = await chat(gateway, { token });
  const build = script(["permission", { title: "make", rawInput: { command: "make" } }]);
  const first = client.sendMessage(build);
  (await asked(client)).respond("allow_always");
  await first;
  expect(textOf((await client.sendMessage(build)).turn)).toBe("allow_once");

  const hidden = client.sendMessage(build, { hidden: "turn" });
  const permission = await asked(client);
  expect(permission.toolCall).toMatchObject({ title: "make", input: { command: "make" } });
  permission.respond("reject_once");
  await hidden;
  expect(client.snapshot.turns[2].parts).toMatchObject([
    { type: "decision", decision: "deny", by: gateway.nameOf("owner") },
  ]);
});

test("in a hidden turn, what a rule allows is shown, and what nobody answers is denied", async () => {
  const gateway = await sharedUsers({
    policy: { rules: [{ kind: "think", action: "allow" }] },
    timeouts: { ask: "200ms", sweep: "100ms" },
  });
  const client = await chat(gateway, { token });
  await client.sendMessage(script(["permission", { kind: "think" }], ["permission"]), { hidden: "turn" });
  expect(client.snapshot.turns[0].parts).toMatchObject([
    { type: "decision", decision: "allow", by: "policy" },
    { type: "decision", decision: "deny", by: "timeout" },
  ]);
});
