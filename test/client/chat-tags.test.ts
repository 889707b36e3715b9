import { expect, test } from "vitest";
import { chat, joinChat } from "../support/clients/chat.ts";
import { connect, script } from "../support/clients/client.ts";
import { scripted } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const [JSON_TAG, BLOCK_TAG] = ['<SYS_JSON>{"step":1}</SYS_JSON>', "<SYS_BLOCK>[2]</SYS_BLOCK>"];
const REST = "c<SYS_JSON>{oops}</SYS_JSON>d<SYS_JSON>{}";
const SAID = `a${JSON_TAG}b${BLOCK_TAG}${REST}`;
const EVENTS = [
  { type: "event", tag: "SYS_JSON", data: { step: 1 } },
  { type: "event", tag: "SYS_BLOCK", data: [2] },
];

test.each([
  ["raw", [SAID]],
  ["event", ["a", EVENTS[0], "b", EVENTS[1], REST]],
  ["both", [`a${JSON_TAG}`, EVENTS[0], `b${BLOCK_TAG}`, EVENTS[1], REST]],
])("structuredTags: %s gives the same parts for any chunks, live and replayed", async (mode, expected) => {
  const gateway = await sharedGateway({ agents: { scripted: scripted({ structuredTags: mode }) } });
  const client = await chat(gateway);
  const parts = expected.map((part) => (part.type ? part : { type: "text", text: part }));
  for (const chunks of [[SAID], [...SAID], SAID.match(/.{1,7}/g)]) {
    const { turn } = await client.sendMessage(script(...chunks.map((chunk) => ["say", chunk])));
    expect(turn.parts.slice(1)).toEqual(parts);
  }
  const told = mode === "raw" ? [] : [...EVENTS, ...EVENTS, ...EVENTS];
  expect(client.seen("structured_event").map(({ tag, data }) => ({ type: "event", tag, data }))).toEqual(
    told,
  );
  expect((await joinChat(gateway, client)).snapshot.turns).toEqual(client.snapshot.turns);

  const stock = await connect(gateway);
  const { text } = await stock.prompt(await stock.newSession(), SAID);
  expect(text).toBe(mode === "event" ? `ab${REST}` : SAID);
  expect(JSON.stringify(stock.inbound)).not.toContain("_gateway/");
});
