import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { AgentChatClient } from "../../../client/index.ts";
import { until } from "../gateway.ts";
import { script } from "./client.ts";

const EVENTS = `turn_started user_content text_delta thought_delta tool_update plan structured_event usage
  permission_required permission_decided turn_completed auth_required connection error`.split(/\s+/);

/** A chat client that has yet to connect, until the test ends. `events` has all that it emitted. */
export function chatClient({ url, token }, options = {}) {
  const client = new AgentChatClient({ url, token, ...options });
  const events = [];
  for (const name of EVENTS) client.on(name, (event) => events.push({ name, ...event }));
  onTestFinished(() => client.close());
  return Object.assign(client, { events, seen: (name) => events.filter((event) => event.name === name) });
}

export async function chat(gateway, options = {}) {
  const client = chatClient(gateway, options);
  await client.connect();
  return client;
}

/** A second client in this one's session. */
export function joinChat(gateway, { snapshot }, options = {}) {
  return chat(gateway, { sessionId: snapshot.sessionId, ...options });
}

/** What the agent said in a turn. */
export function textOf(turn) {
  return turn.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
}

export function deltas(client) {
  return client.seen("text_delta").reduce((text, { delta }) => text + delta, "");
}

/** Starts a turn that says "before", waits for `release`, and then takes these steps. */
export async function heldTurn(gateway, client, ...steps) {
  const file = join(gateway.folder, `release-${client.snapshot.turns.length}`);
  const reply = client.sendMessage(script(["say", "before"], ["waitForFile", file], ...steps));
  reply.catch(() => {});
  await until(() =>
    expect(client.snapshot.turns.at(-1)).toMatchObject({ running: true, parts: [{}, { text: "before" }] }),
  );
  return { reply, release: () => writeFileSync(file, "") };
}

/** The first permission request that waits for this client, once there is one. */
export function asked(client) {
  return until(() => {
    expect(client.snapshot.permissions).not.toEqual([]);
    return client.snapshot.permissions[0];
  });
}

/** What the scripted agent knows. */
export async function agentReport(client) {
  return JSON.parse((await client.sendMessage(script(["report"]))).text);
}
