import { AcpHttpClient } from "acp-http-client";
import { expect, test } from "vitest";
import { choose, connect, counted, script } from "./support/client.ts";
import { scripted, serve } from "./support/gateway.ts";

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

test("50 clients run at once with no cross-talk, though the agent's session ids collide", async () => {
  const gateway = await serve({ agents: { scripted: scripted({ pool: { sessionsPerProcess: 5 } }) } });
  const run = async (_, index) => {
    const client = await connect(gateway);
    const sessionId = await client.newSession();
    const { text } = await client.prompt(sessionId, script(["say", `client ${index}:`], ["burst", 50, 0, 1]));
    expect(text).toBe(`client ${index}:${counted(50)}`);
    expect(new Set(client.inbound.flatMap(({ params }) => params?.sessionId ?? []))).toEqual(
      new Set([sessionId]),
    );
  };
  await Promise.all(Array.from({ length: 50 }, run));
});

test("a burst of 20,000 chunks arrives whole and in order before prompt() resolves", async () => {
  const client = await connect(await serve());
  const { text } = await client.prompt(await client.newSession(), script(["burst", 20_000]));
  expect(text).toBe(counted(20_000));
});

test("a permission request reaches the client, and its answer the agent", async () => {
  const client = await connect(await serve(), { handlers: { requestPermission: choose("allow_once") } });
  const { text } = await client.prompt(await client.newSession(), script(["permission"]));
  expect(text).toBe("allow_once");
});

test("a session is loaded and goes on after the gateway is killed", async () => {
  const gateway = await serve({ agents: { scripted: scripted({ env: { RESTORE: "load" } }) } });
  const first = await connect(gateway);
  const sessionId = await first.newSession();
  await first.prompt(sessionId, "before");
  await gateway.restart("SIGKILL");
  const second = await connect(gateway);
  await second.load(sessionId);
  expect(second.text(sessionId, 0, "user_message_chunk")).toBe("before");
  expect(second.text(sessionId)).toBe("before");
  expect((await second.prompt(sessionId, "after")).text).toBe("after");
});
