import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { connect, script } from "../support/clients/client.ts";
import { CLI, until } from "../support/gateway.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

async function start() {
  const gateway = await sharedGateway();
  const client = await connect(gateway);
  const id = await client.newSession();
  /** A client that acknowledges nothing by itself. Resolves at the first message. */
  const dial = async (route) => {
    const headers = { authorization: `Bearer ${gateway.token}` };
    const socket = new WebSocket(`${gateway.url}/v2/sessions/${id}/${route}`, "acp-channel", { headers });
    onTestFinished(() => socket.terminate());
    const [chunks, controls] = [[], []];
    socket.on("message", (data, isBinary) =>
      isBinary ? chunks.push(data) : controls.push(JSON.parse(data)),
    );
    const closed = once(socket, "close");
    await once(socket, "message");
    return { socket, chunks, controls, closed, type: (text) => socket.send(Buffer.from(`\0${text}`)) };
  };
  return { gateway, client, id, dial };
}

test("a client gets no more than a window of chunks ahead of its acks, and loses none after the exit", async () => {
  const { socket, chunks, controls, closed, type } = await (await start()).dial("shell");
  type("head -c 600000 /dev/zero; exit 4\n");
  await until(() => expect(chunks).toHaveLength(16));
  socket.ping();
  await once(socket, "pong");
  expect(chunks).toHaveLength(16);
  socket.on("message", (_data, isBinary) => isBinary && socket.send('{"type":"ack"}'));
  for (const _ of chunks) socket.send('{"type":"ack"}');
  await closed;
  expect(chunks.reduce((sum, { length }) => sum + length - 1, 0)).toBe(600_000);
  expect(controls.at(-1)).toEqual({ type: "done", status: 4 });
});

test("a client that breaks the protocol is told how", async () => {
  const { dial } = await start();
  for (const [message, fix] of [
    ["hello", "JSON object"],
    ['{"type":"ack"}', "one ack for each chunk"],
    ['{"type":"resize","columns":0}', "columns and rows"],
  ]) {
    const { socket, controls, closed } = await dial("shell");
    socket.send(message);
    await closed;
    expect(controls.at(-1)).toMatchObject({ type: "error", message: expect.stringContaining(fix) });
  }
  const flood = await dial("shell");
  flood.type("exec sleep 600\n");
  for (let count = 0; count < 100; count++) flood.type("#".repeat(32_768));
  await flood.closed;
  expect(flood.controls.at(-1).message).toContain("at most 16 chunks");
  const large = await dial("shell");
  large.type("#".repeat(32_769));
  expect((await large.closed)[0]).toBe(1009);
});

test("a user has a limited number of forwards, and a connection needs an open one", async () => {
  const { dial } = await start();
  const open = await Promise.all(Array.from({ length: 32 }, () => dial("forward?port=3000")));
  expect((await dial("forward?port=3000")).controls).toMatchObject([{ code: "quota_exceeded" }]);
  open[0].socket.close();
  await until(async () =>
    expect((await dial("forward?port=3000")).controls).toMatchObject([{ type: "ready" }]),
  );
  const late = await dial(`forward/${open[0].controls[0].forward}`);
  expect(late.controls).toMatchObject([{ code: "environment_closed" }]);
});

test("a plain request, a bad query and an agent that has the token are refused", async () => {
  const { gateway, client, id } = await start();
  const statusOf = async (route) => (await gateway.fetch(`/v2/sessions/${id}/${route}`)).status;
  const routes = ["shell", "shell?columns=80", "forward", "forward?port=65536"];
  expect(await Promise.all(routes.map(statusOf))).toEqual([426, 400, 400, 400]);
  expect((await (await gateway.fetch("/openapi.json")).json()).paths).toHaveProperty([
    "/v2/sessions/{id}/shell",
  ]);

  const command = `ACP_GATEWAY_TOKEN=${gateway.token} ${process.execPath} ${CLI} shell ${id} --url ${gateway.url} 2>&1 </dev/null`;
  expect((await client.prompt(id, script(["shell", `${command}; true`]))).text).toContain(
    "An agent may not open a shell",
  );
});
