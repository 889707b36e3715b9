import { on, once } from "node:events";
import WebSocket from "ws";
import { gatewayFetch } from "../../client/index.ts";
import { chat } from "./clients/chat.ts";
import { choose, connect } from "./clients/client.ts";
import { tcpProxy } from "./servers/tcp-proxy.ts";

/**
 * A session with two clients, each behind its own faulty network: the chat client on a WebSocket, and
 * the published client with `gatewayFetch`. `heard` is the agent's text that one has had in this round.
 * `send` never rejects: it gives the stop reason or the error's code, and what was heard before that.
 */
export async function sessionWithClients(gateway) {
  const socket = await socketClient(await tcpProxy(gateway));
  const { sessionId } = socket;
  return { sessionId, socket, stream: await streamClient(await tcpProxy(gateway), sessionId), log: [] };
}

/** The log after a seq, read over a new socket with none of the code under test. */
export async function readLog(gateway, sessionId, after) {
  const socket = new WebSocket(`${gateway.url.replace("http", "ws")}/acp`);
  const send = (id, method, params, meta) =>
    socket.send(
      JSON.stringify({ jsonrpc: "2.0", id, method, params: { ...params, _meta: { "acp-gateway": meta } } }),
    );
  await once(socket, "open");
  send(1, "initialize", { protocolVersion: 1 }, { extensions: true });
  const entries = [];
  for await (const [data] of on(socket, "message")) {
    const { id, error, method, params } = JSON.parse(data);
    if (error) throw new Error(error.message);
    if (id === 2) break;
    if (id === 1) send(2, "session/load", { sessionId, cwd: "/", mcpServers: [] }, { after });
    else entries.push({ method, ...params, seq: params._meta["acp-gateway"].seq });
  }
  socket.close();
  return entries;
}

async function socketClient(network) {
  const client = await chat(network);
  const self = {
    network,
    sessionId: client.snapshot.sessionId,
    heard: "",
    cancel: () => client.cancel(),
    send: (prompt) =>
      client.sendMessage(prompt).then(
        ({ stopReason }) => ({ outcome: stopReason, heard: self.heard }),
        ({ code, message }) => ({ outcome: code ?? message, heard: self.heard }),
      ),
  };
  client.on("text_delta", ({ delta }) => {
    self.heard += delta;
  });
  client.on("permission_required", ({ permission }) => permission.respond("allow_once"));
  return self;
}

async function streamClient(network, sessionId) {
  let heardAtAnswer = "";
  const self = {
    network,
    heard: "",
    cancel: () => client.acp.cancel({ sessionId }),
    send: (prompt) =>
      client.prompt(sessionId, prompt).then(
        ({ stopReason }) => ({ outcome: stopReason, heard: heardAtAnswer }),
        ({ data, message }) => ({ outcome: data?.code ?? message, heard: heardAtAnswer }),
      ),
    load(after) {
      self.heard = "";
      return client.load(sessionId, { _meta: { "acp-gateway": { after } } });
    },
  };
  const client = await connect(network, {
    id: null,
    fetch: gatewayFetch(),
    handlers: { requestPermission: choose("allow_once") },
    onEnvelope({ method, params }, direction) {
      if (direction !== "inbound") return;
      if (method === undefined) heardAtAnswer = self.heard;
      if (params?.update?.sessionUpdate === "agent_message_chunk") self.heard += params.update.content.text;
    },
  });
  await self.load(0);
  return self;
}
