import { expect, test } from "vitest";
import { AgentChatStore } from "../../client/index.ts";
import { CHROMIUM, openPage } from "../support/clients/browser.ts";
import { bundle, ROOT, site } from "../support/clients/bundle.ts";
import { chat, textOf } from "../support/clients/chat.ts";
import { counted, script } from "../support/clients/client.ts";
import { serve, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

test("a snapshot never changes, shares what is the same, and is replaced only with a notification", async () => {
  const client = await chat(await sharedGateway());
  const store = new AgentChatStore(client);
  await client.sendMessage("one");
  const told = [store.getSnapshot()];
  const copies = [structuredClone(told[0])];
  const unsubscribe = store.subscribe(() => {
    told.push(store.getSnapshot());
    copies.push(structuredClone(told.at(-1)));
  });
  let untold = 0;
  client.on("text_delta", () => store.getSnapshot() !== told.at(-1) && untold++);

  await client.sendMessage(script(["burst", 50, 0, 2], ["burst", 2000]));
  await until(() => expect(told.at(-1)).toBe(client.snapshot));
  expect(textOf(told.at(-1).turns[1])).toBe(counted(50) + counted(2000));
  expect(untold).toBe(0);
  expect(told).toEqual(copies);
  expect(told.at(-1).turns[0]).toBe(told[0].turns[0]);

  unsubscribe();
  await client.sendMessage("three");
  expect(told.at(-1).turns).toHaveLength(2);
  expect(store.getSnapshot().turns).toHaveLength(3);
});

test("a browser bundle holds the client and its two libraries, and nothing of Node or the server", async () => {
  const { moduleIds, imports, dynamicImports, code } = await bundle('export * from "acp-gateway/client"');
  const isStub = (id) => id.endsWith("/node_modules/ws/browser.js") || id.startsWith("\0");
  const sources = moduleIds
    .filter((id) => !isStub(id))
    .map((id) => /node_modules\/([^/]+)/.exec(id)?.[1] ?? id.replace(ROOT, ""));
  const others = new Set(sources.filter((source) => !source.startsWith("dist/client/")));
  expect([...others].sort()).toEqual(["diff", "eventsource-parser", "page.js"]);
  expect([...imports, ...dynamicImports]).toEqual([]);
  expect(code).not.toMatch(/\bnode:|\bprocess\.|\bBuffer\b|\brequire\(/);
});

test.skipIf(!CHROMIUM)("in a browser, the store notifies at most once a frame", async () => {
  const origin = await site(
    (await bundle('import * as all from "acp-gateway/client"; window.acp = { ...all }')).code,
  );
  const { url } = await serve({ cors: { origins: [origin] } });
  const page = await openPage();
  await page.goto(origin);
  const { frames, deltas, text } = await page.evaluate(
    async ([url, prompt]) => {
      const store = new acp.AgentChatStore(new acp.AgentChatClient({ url }));
      const seen = { frames: [], deltas: 0 };
      let frame = 0;
      const count = () => requestAnimationFrame(() => ++frame && count());
      count();
      store.client.on("text_delta", () => seen.deltas++);
      store.subscribe(() => seen.frames.push(frame));
      await store.client.sendMessage(prompt);
      await new Promise(requestAnimationFrame);
      return { ...seen, text: store.getSnapshot().turns[0].parts[1].text };
    },
    [url, script(["burst", 300, 0, 1], ["burst", 3000])],
  );
  expect({ deltas, text }).toEqual({ deltas: 3300, text: counted(300) + counted(3000) });
  expect(frames).toEqual([...new Set(frames)]);
});
