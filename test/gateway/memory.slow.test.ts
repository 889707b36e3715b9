import { join } from "node:path";
import { expect, test } from "vitest";
import { connect, counted, script } from "../support/clients/client.ts";
import { connectRaw, untilTurnsEnd } from "../support/clients/raw-client.ts";
import { scratch, scripted, serve } from "../support/gateway.ts";
import { heldMegabytes, MEMORY_PROBE, pidsIn } from "../support/processes.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";

test("a reader that stalls holds up neither the agent nor memory, and then gets everything", async () => {
  const gateway = await serve({}, { env: MEMORY_PROBE });
  const proxy = await tcpProxy(gateway);
  const client = await connect(proxy);
  const sessionId = await client.newSession();
  const observer = await connectRaw(gateway);
  const before = await heldMegabytes(gateway);
  proxy.stall();
  // 60 MB, which is far more than the sockets between them hold.
  const turn = client.prompt(sessionId, script(["burst", 20_000, 3000]));
  await untilTurnsEnd(observer);
  expect(client.text(sessionId)).toBe("");
  expect((await heldMegabytes(gateway)) - before).toBeLessThan(10);
  proxy.resume();
  expect((await turn).text === counted(20_000, 3000)).toBe(true);
});

test("connecting and loading a session 100 times starts no process and leaks no memory", async () => {
  const starts = join(scratch(), "starts");
  const gateway = await serve(
    { agents: { scripted: scripted({ env: { STARTS: starts } }) } },
    { env: MEMORY_PROBE },
  );
  const staying = await connectRaw(gateway);
  const sessionId = await staying.newSession();
  await staying.run(sessionId, ["burst", 100, 1000]);
  await staying.call("session/close", { sessionId });
  // Each holds 100 KB of its own, so a connection that is kept shows as clearly as a replay that is.
  const hello = { _meta: { ballast: "x".repeat(100_000) } };
  const load = async (times) => {
    for (let time = 0; time < times; time++) {
      const passing = await connectRaw(gateway, { hello });
      staying.messages = [];
      await Promise.all([passing.load(sessionId), staying.load(sessionId)]);
      for (const client of [passing, staying]) expect(client.text(sessionId)).toHaveLength(100_000);
      await passing.http({ method: "DELETE" });
    }
    return heldMegabytes(gateway);
  };
  const warm = await load(10);
  expect((await load(100)) - warm).toBeLessThan(4);
  expect(pidsIn(starts)).toHaveLength(1);
});

test("a session does not keep the closed connection that prompted it in memory", async () => {
  const gateway = await serve(
    { agents: { scripted: scripted({ pool: { sessionsPerProcess: 50 } }) } },
    { env: MEMORY_PROBE },
  );
  const hello = { _meta: { ballast: "x".repeat(500_000) } };
  const owner = await connectRaw(gateway);
  const visit = async (times) => {
    for (let time = 0; time < times; time++) {
      const sessionId = await owner.newSession();
      const passing = await connectRaw(gateway, { hello });
      await passing.load(sessionId);
      await passing.run(sessionId, ["burst", 1]);
      await passing.http({ method: "DELETE" });
    }
    return heldMegabytes(gateway);
  };
  const warm = await visit(3);
  expect((await visit(30)) - warm).toBeLessThan(4);
});
