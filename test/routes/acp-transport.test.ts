import { once } from "node:events";
import { expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { counted, refusal, script } from "../support/clients/client.ts";
import { serve, until } from "../support/gateway.ts";
import { tcpProxy } from "../support/servers/tcp-proxy.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const INITIALIZE = { jsonrpc: "2.0", id: 0, method: "initialize", params: { protocolVersion: 1 } };
const asBrowser = (token) => ["acp", `bearer.${Buffer.from(token).toString("base64url")}`];

/** A bare WebSocket, initialized. */
async function dial(
  { url, token },
  { path = "/acp", protocols = token ? asBrowser(token) : [], ...options } = {},
) {
  const socket = new WebSocket(url.replace("http", "ws") + path, protocols, options);
  onTestFinished(() => socket.terminate());
  const inbound = [];
  socket.on("message", (data) => inbound.push(JSON.parse(data)));
  await once(socket, "open");
  let lastId = 0;
  const answerTo = (id) =>
    vi.waitUntil(() => inbound.findLast((message) => message.id === id), { timeout: 30_000 });
  const call = (method, params) => {
    socket.send(JSON.stringify({ jsonrpc: "2.0", id: ++lastId, method, params }));
    return answerTo(lastId);
  };
  const { result: greeting } = await call("initialize", INITIALIZE.params);
  const { sessionId } = (await call("session/new", { cwd: "/", mcpServers: [] })).result;
  const prompt = (text, ...more) =>
    call("session/prompt", { sessionId, prompt: [...more, { type: "text", text }] });
  const said = () => inbound.map(({ params }) => params?.update?.content.text ?? "").join("");
  return { socket, greeting, prompt, said };
}

test("a browser's token is a subprotocol, which is neither sent back nor logged", async () => {
  const gateway = await sharedUsers({
    logLevel: "debug",
    auth: { tokens: [...TOKENS, { name: "web", token: "s3cret/+=" }] },
  });
  const protocols = asBrowser("s3cret/+=");
  const { socket, greeting } = await dial(gateway, { path: "/acp?agent=mock", protocols });
  expect(socket.protocol).toBe("acp");
  expect(greeting._meta["acp-gateway"].agent).toBe("mock");
  await expect(dial(gateway, { protocols: asBrowser("guess") })).rejects.toThrow("401");
  expect(gateway.stderr).toContain("client connected");
  expect(gateway.stderr).not.toMatch(new RegExp(`s3cret|${protocols[1]}`));

  const closed = once(socket, "close");
  await gateway.reload({ auth: { tokens: TOKENS } });
  await closed;
});

test("with no token, a foreign page cannot open a WebSocket", async () => {
  await expect(dial(await serve(), { origin: "https://example.com" })).rejects.toThrow("403");
});

test("an HTTP connection's id is of no use to another user", async () => {
  const gateway = await sharedUsers();
  const id = (await gateway.fetch("/acp", { token: "owner", json: INITIALIZE })).headers.get(
    "acp-connection-id",
  );
  const headers = { "acp-connection-id": id, accept: "text/event-stream" };
  const json = { jsonrpc: "2.0", id: 1, method: "session/list", params: {} };
  for (const init of [{ json }, { method: "GET" }, { method: "DELETE" }])
    expect((await gateway.fetch("/acp", { token: "stranger", headers, ...init })).status).toBe(404);
  expect((await gateway.fetch("/acp", { token: "owner", headers, json })).status).toBe(202);
});

test("the gateway's limits hold on a WebSocket: 30 MB passes both ways, and deep JSON is refused", async () => {
  const { prompt, said } = await dial(await sharedGateway());
  const size = 30 * 2 ** 20;
  const image = { type: "image", mimeType: "image/png", data: "A".repeat(size) };
  expect((await prompt(script(["big", size]), image)).result).toEqual({ stopReason: "end_turn" });
  expect(said()).toHaveLength(size);
  const deep = JSON.parse(`${"[".repeat(300)}${"]".repeat(300)}`);
  expect((await prompt("x", { type: "text", text: "", deep })).error).toMatchObject(
    refusal("message_too_large"),
  );
  expect((await prompt("still here")).result).toEqual({ stopReason: "end_turn" });
});

test("a WebSocket that stalls holds up no turn, and then gets all of it", async () => {
  const gateway = await sharedGateway();
  const proxy = await tcpProxy(gateway);
  const { prompt, said } = await dial(proxy);
  proxy.stall();
  const turn = prompt(script(["burst", 20_000, 1000]));
  await until(() => expect(gateway.stderr).toContain("turn ended"));
  proxy.resume();
  await turn;
  expect(said() === counted(20_000, 1000)).toBe(true);
});

test("a WebSocket that answers no ping is dropped, and one that does is kept", async () => {
  const gateway = await sharedGateway({ timeouts: { connection: "2s" } });
  const [dead, live] = [await dial(gateway, { autoPong: false }), await dial(gateway)];
  await once(dead.socket, "close");
  expect((await live.prompt("alive")).result).toEqual({ stopReason: "end_turn" });
});
