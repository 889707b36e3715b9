import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import { client, ndJsonStream } from "@agentclientprotocol/sdk";
import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { CLI } from "../gateway.ts";
import { connect } from "./client.ts";

const bearer = (token) => (token ? { authorization: `Bearer ${token}` } : {});

/** Every way in for an ACP client, each with its published client. All give an initialized client of one shape. */
export const TRANSPORTS = {
  "/v2/rpc": (target, options) => viaStockClient(target, options),
  "/v1/acp/:id": (target, options) =>
    viaStockClient(target, options, { id: null, transport: { path: `/v1/acp/${randomUUID()}` } }),
  "/acp over HTTP": ({ url, token }, options) =>
    viaSdk(
      createHttpStream(`${url}/acp`, { headers: bearer(options.token ?? token), cookies: "omit" }),
      options,
    ),
  "/acp over a WebSocket": ({ url, token }, options) =>
    viaSdk(
      createWebSocketStream(`${url.replace("http", "ws")}/acp`, {
        WebSocket,
        headers: bearer(options.token ?? token),
      }),
      options,
    ),
  "the stdio bridge": viaBridge,
};

/** Gives a function that makes a client on this transport, by default the owner's. */
export function clientsOn(transport, target) {
  return (options) => TRANSPORTS[transport](target, { token: "owner", ...options });
}

/** An editor that runs `acp-gateway connect`. */
export async function viaBridge(target, { token = target.token, args = [], ...options } = {}) {
  const child = spawn(process.execPath, [CLI, "connect", "--url", target.url, ...args], {
    env: { ACP_GATEWAY_TOKEN: token },
  });
  const exited = once(child, "exit");
  const states = [];
  child.stderr.setEncoding("utf8").on("data", (text) => states.push(...text.trim().split("\n")));
  onTestFinished(async () => {
    child.stdin.end();
    await exited;
  });
  const stream = ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  return { ...(await viaSdk(stream, options)), states };
}

async function viaSdk(stream, { onPermission, onRead, clientCapabilities }) {
  const updates = [];
  const connection = client()
    .onNotification("session/update", ({ params }) => void updates.push(params))
    .onRequest("session/request_permission", ({ params, signal }) => onPermission(params, signal))
    .onRequest("fs/read_text_file", ({ params }) => onRead(params))
    .connect(stream);
  onTestFinished(() => connection.close());
  const { agent } = connection;
  await agent.request("initialize", { protocolVersion: 1, clientCapabilities });
  return shaped(
    (method, params) => agent.request(method, params),
    (sessionId) => agent.notify("session/cancel", { sessionId }),
    updates,
  );
}

async function viaStockClient(target, { token, onPermission }, options = {}) {
  const updates = [];
  const handlers = {
    requestPermission: async (params) => onPermission(params),
    sessionUpdate: async (params) => void updates.push(params),
  };
  const { call, acp } = await connect(target, { token, handlers, ...options });
  return shaped(call, (sessionId) => acp.cancel({ sessionId }), updates);
}

function shaped(call, cancel, updates) {
  const of = (kind) =>
    updates.map(({ update }) => update).filter(({ sessionUpdate }) => sessionUpdate === kind);
  return {
    call,
    cancel,
    of,
    said: (kind = "agent_message_chunk") =>
      of(kind)
        .map(({ content }) => content.text)
        .join(""),
    open: async (params) => (await call("session/new", { cwd: "/", mcpServers: [], ...params })).sessionId,
    load: (sessionId, params) => call("session/load", { sessionId, cwd: "/", mcpServers: [], ...params }),
    prompt: (sessionId, text, ...blocks) =>
      call("session/prompt", { sessionId, prompt: [...blocks, { type: "text", text }] }),
  };
}
