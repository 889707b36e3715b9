import { setTimeout as sleep } from "node:timers/promises";
import { AcpHttpClient } from "acp-http-client";
import { expect, onTestFinished, test, vi } from "vitest";
import { connect, refusal } from "../support/clients/client.ts";
import { connectRaw, RawClient } from "../support/clients/raw-client.ts";
import { serve } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

/** Starts a client with no id. Its stream is sent this long after its initialize, or before if negative. */
async function start(gateway, lag = 0, token = undefined) {
  const client = new RawClient(gateway, { id: null, token });
  await Promise.all([
    sleep(Math.max(0, -lag)).then(() => client.call("initialize")),
    sleep(Math.max(0, lag)).then(() => client.listen()),
  ]);
  return client;
}

test("the published client runs a turn with no connection id, and can be run again at once", async () => {
  const gateway = await serve({ agents: undefined });
  for (let run = 0; run < 3; run++) {
    const client = new AcpHttpClient({ baseUrl: gateway.url, token: process.env.SANDBOX_TOKEN });
    const _meta = { "sandboxagent.dev": { agent: "mock" } };
    await client.initialize({ _meta });
    const { sessionId } = await client.newSession({ cwd: "/", mcpServers: [], _meta });
    const { stopReason } = await client.prompt({ sessionId, prompt: [{ type: "text", text: "hello" }] });
    await client.disconnect();
    expect(stopReason).toBe("end_turn");
  }
});

test.each([0, 150, -600])(
  "after a crash, a client whose stream lags its initialize by %i ms gets nothing of the last one's",
  async (lag) => {
    const gateway = await sharedGateway();
    const crashed = await start(gateway);
    await crashed.run(await crashed.newSession(), ["say", "old"]);
    crashed.drop();
    await gateway.fetch("/v2/health");
    const client = await start(gateway, lag);
    expect((await client.run(await client.newSession(), ["say", "new"])).text).toBe("new");
    expect(client.messages).toHaveLength(2);
    expect((await crashed.listen()).status).toBe(409);
  },
);

test("a second client is shown the fix, and its stream and DELETE do not disturb the first", async () => {
  const gateway = await sharedGateway();
  const first = await connect(gateway, { id: null });
  const sessionId = await first.newSession();
  const second = new AcpHttpClient({ baseUrl: gateway.url, token: gateway.token });
  await expect(second.initialize()).rejects.toMatchObject({
    ...refusal("connection_in_use"),
    message: expect.stringContaining('"x-acp-connection-id": crypto.randomUUID()'),
  });
  await second.disconnect();
  expect((await first.prompt(sessionId, "still here")).text).toBe("still here");
  const named = await connectRaw(gateway);
  expect((await named.run(await named.newSession(), ["say", "beside"])).text).toBe("beside");
});

test("clients that start together are never mixed up, and each is served when it tries again alone", async () => {
  const gateway = await sharedGateway();
  await connectRaw(gateway);
  const open = [];
  /** Gives all that the client heard, or the code of its refusal. */
  const run = async (word) => {
    let heard = "";
    const onEnvelope = ({ params }) => {
      heard += params?.update?.content.text ?? "";
    };
    const client = new AcpHttpClient({ baseUrl: gateway.url, token: gateway.token, onEnvelope });
    open.push(client);
    try {
      await client.initialize();
      const { sessionId } = await client.newSession({ cwd: "/", mcpServers: [] });
      await client.prompt({ sessionId, prompt: [{ type: "text", text: word }] });
      return heard;
    } catch (error) {
      return heard + error.data?.code;
    }
  };
  const leave = () => Promise.all(open.splice(0).map((client) => client.disconnect()));
  onTestFinished(leave);

  const words = ["one", "two", "three"];
  const outcomes = await Promise.all(words.map(run));
  for (const [index, word] of words.entries()) expect([word, "connection_in_use"]).toContain(outcomes[index]);
  expect(outcomes.filter((outcome) => words.includes(outcome)).length).toBeLessThan(2);

  // The gateway may refuse all three, since it cannot tell them apart, but only for a moment.
  for (const word of words) {
    const outcome = await vi.waitUntil(async () => {
      await leave();
      const outcome = await run(word);
      return outcome !== "connection_in_use" && { heard: outcome };
    }, 20_000);
    expect(outcome).toEqual({ heard: word });
  }
});

test("a stream with no id resumes from its Last-Event-ID", async () => {
  const client = await start(await sharedGateway());
  const sessionId = await client.newSession();
  const turn = await client.start(sessionId, ["say", "a"], ["waitForCancel"], ["say", "b"]);
  await client.said("a");
  client.drop();
  await client.cancel(sessionId);
  await client.listen();
  await client.answerTo(turn);
  expect(client.text(sessionId)).toBe("ab");
});

test("each user has a room of their own", async () => {
  const gateway = await sharedUsers();
  const run = async (token) => {
    const client = await start(gateway, 0, token);
    return (await client.run(await client.newSession(), ["say", token])).text;
  };
  expect(await Promise.all([run("owner"), run("stranger")])).toEqual(["owner", "stranger"]);
});

test("clients that are issued their ids can start together", async () => {
  const gateway = await sharedGateway();
  const run = async (word) => {
    const client = new RawClient(gateway, { id: null });
    client.id = (await client.post({ id: 0, method: "initialize" })).headers.get("x-acp-connection-id");
    await client.listen();
    return (await client.run(await client.newSession(), ["say", word])).text;
  };
  expect(await Promise.all(["one", "two", "three"].map(run))).toEqual(["one", "two", "three"]);
});
