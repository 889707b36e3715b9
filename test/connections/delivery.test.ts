import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { connect, counted, refusal, script } from "../support/clients/client.ts";
import { connectRaw, promptOf, untilTurnsEnd } from "../support/clients/raw-client.ts";
import { scripted } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const LIMIT = 32 * 2 ** 20;
const SHARED = { agents: { scripted: scripted({ pool: { sessionsPerProcess: 4 } }) } };
const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);

test("a burst of 20,000 chunks arrives whole and in order before prompt() resolves", async () => {
  const client = await connect(await sharedGateway());
  const { text } = await client.prompt(await client.newSession(), script(["burst", 20_000]));
  expect(text).toBe(counted(20_000));
});

test("a reader that comes back after missing 10,000 chunks gets each once, and then the answer", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const gone = join(gateway.folder, "gone");
  const turn = await client.start(sessionId, ["burst", 10_000], ["waitForFile", gone], ["burst", 10_000]);
  await client.said("9999,");
  client.drop();
  writeFileSync(gone, "");
  await untilTurnsEnd(client);
  await client.listen();
  expect(await client.answerTo(turn)).toBe(client.messages.at(-1));
  expect(client.text(sessionId)).toBe(counted(10_000).repeat(2));
});

test("wherever streams are dropped, resuming loses nothing and repeats nothing", async () => {
  const gateway = await sharedGateway(SHARED);
  const bursts = fc.array(fc.record({ count: fc.integer({ min: 1, max: 150 }), pause: fc.nat(1) }), {
    minLength: 1,
    maxLength: 3,
  });
  const drops = fc.array(fc.integer({ min: 1, max: 60 }), { minLength: 1, maxLength: 12, size: "max" });
  const property = fc.asyncProperty(bursts, drops, async (bursts, drops) => {
    const client = await connectRaw(gateway);
    const sessions = await Promise.all(bursts.map(() => client.newSession()));
    client.drop();
    const starting = bursts.map(({ count, pause }, index) =>
      client.start(sessions[index], ["burst", count, 0, pause]),
    );
    const total = bursts.reduce((sum, { count }) => sum + count + 1, 0);
    for (const limit of [...drops, total]) {
      const left = total - client.messages.length;
      if (left === 0) break;
      await client.listen({ lastEventId: client.eventIds.at(-1) ?? 0, limit: Math.min(limit, left) });
      await client.ended;
    }
    for (const [index, turn] of (await Promise.all(starting)).entries()) {
      const answerAt = client.messages.findIndex(({ id }) => id === turn);
      expect(client.messages[answerAt].result).toEqual({ stopReason: "end_turn" });
      expect(client.text(sessions[index])).toBe(counted(bursts[index].count));
      expect(client.text(sessions[index], answerAt)).toBe("");
    }
    expect(client.eventIds).toEqual([...new Set(client.eventIds)].sort((a, b) => a - b));
  });
  await fc.assert(property, { seed: 20_260_102, numRuns: 30, endOnFailure: true });
});

test("a message of 32 MB passes in both directions, and is replayed", async () => {
  const gateway = await sharedGateway();
  const client = await connectRaw(gateway);
  const sessionId = await client.newSession();
  const length = LIMIT - 300;
  const prompt = [{ type: "text", text: "x".repeat(length) }, ...promptOf(sessionId, ["params"]).prompt];
  await client.call("session/prompt", { sessionId, prompt });
  expect(JSON.parse(client.text(sessionId)).prompt[0]).toBe(length);
  expect((await client.run(sessionId, ["big", length])).text.length).toBe(length);
  expect((await client.call("_scripted/big", { sessionId, length })).text.length).toBe(length);
  const reader = await connectRaw(gateway);
  await reader.load(sessionId);
  expect(reader.text(sessionId).length).toBe(client.text(sessionId).length);
});

test("a client's message that is too large or too deep is refused, and its connection goes on", async () => {
  const client = await connectRaw(await sharedGateway());
  const sessionId = await client.newSession();
  const send = (body) =>
    client.http({ method: "POST", body, headers: { "content-type": "application/json" } });
  const request = (value) =>
    `{"jsonrpc":"2.0","id":"it","method":"_scripted/echo","params":{"value":${value}}}`;
  const tooLarge = await send(request(`"${"x".repeat(LIMIT)}"`));
  expect([tooLarge.status, tooLarge.headers.get("connection")]).toEqual([413, null]);
  expect(await (await send(request(nested(1_000_000)))).json()).toMatchObject({
    id: "it",
    error: refusal("message_too_large"),
  });
  expect((await send(nested(1_000_000))).status).toBe(400);

  const turn = client.run(sessionId, ["request", "_vendor/ask", {}]);
  const { id } = await client.received("_vendor/ask");
  await send(`{"jsonrpc":"2.0","id":"${id}","result":${nested(1000)}}`);
  expect(JSON.parse((await turn).text).error).toMatchObject(refusal("message_too_large"));
});

test("an agent's message that is too large or too deep fails its own request, and no neighbour's", async () => {
  const client = await connectRaw(await sharedGateway(SHARED));
  const [sessionId, neighbour] = [await client.newSession(), await client.newSession()];
  const { pid } = await client.report(neighbour);
  const beside = await client.start(neighbour, ["waitForCancel"]);
  const tooLarge = refusal("message_too_large");
  const deep = `{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"$SESSION","update":${nested(100_000)}}}\n`;
  await expect(client.run(sessionId, ["big", LIMIT])).rejects.toMatchObject(tooLarge);
  await expect(client.run(sessionId, ["raw", deep])).rejects.toMatchObject(tooLarge);
  await expect(client.call("_scripted/big", { sessionId, length: LIMIT })).rejects.toMatchObject(tooLarge);
  expect(JSON.parse((await client.run(sessionId, ["bigRequest", LIMIT])).text).error).toMatchObject(tooLarge);
  await client.cancel(neighbour);
  expect(await client.answerTo(beside)).toMatchObject({ result: { stopReason: "cancelled" } });
  expect((await client.report(sessionId)).pid).toBe(pid);
});
