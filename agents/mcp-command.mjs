#!/bin/sh
// 2>/dev/null; exec "${ACP_GATEWAY_NODE:-node}" "$0" "$@"
// The shell reads only the line above, which starts the gateway's Node. In a task, the one on PATH is the project's.
/*
 * The operator's MCP servers, for an agent that starts none in a folder that it does not trust, but takes tools
 * from a command. With no argument this lists the tools. With a tool's name it calls that, with the JSON on its input.
 *
 * It runs in the worker's sandbox, which holds none of the gateway's packages, so it speaks MCP by itself.
 */
import { spawn } from "node:child_process";
import { json } from "node:stream/consumers";

const LIST_TIMEOUT = 10_000;
const CLIENT = { capabilities: {}, clientInfo: { name: "acp-gateway", version: "1" } };

const servers = JSON.parse(process.env.ACP_GATEWAY_MCP_SERVERS);
const [wanted] = process.argv.slice(2);
const output = await (wanted ? callTool(wanted) : listTools()).catch(({ message }) => {
  console.error(message);
  process.exit(1);
});
process.stdout.write(output, () => process.exit(0));

/** A server that is down must not keep a session from opening. */
async function listTools() {
  const timeout = new Promise((resolve) => setTimeout(resolve, LIST_TIMEOUT, []));
  const lists = servers.map((server) => Promise.race([toolsOf(server).catch(() => []), timeout]));
  return JSON.stringify((await Promise.all(lists)).flat());
}

function toolsOf(server) {
  return withServer(server, async (request) => {
    const tools = [];
    let cursor;
    do {
      const page = await request("tools/list", { cursor });
      tools.push(...page.tools);
      cursor = page.nextCursor;
    } while (cursor);
    return tools.map(({ name, description, inputSchema }) => ({
      name: prefixOf(server) + name,
      description,
      parametersJsonSchema: inputSchema,
    }));
  });
}

async function callTool(fullName) {
  const server = servers.find((each) => fullName.startsWith(prefixOf(each)));
  const params = { name: fullName.slice(prefixOf(server).length), arguments: await json(process.stdin) };
  const { content = [], isError } = await withServer(server, (request) => request("tools/call", params));
  const text = content.map((block) => block.text ?? JSON.stringify(block)).join("\n");
  if (isError) throw new Error(text);
  return text;
}

/** The usual name of an MCP tool, which a preset can tell its agent to ask about. */
function prefixOf({ name }) {
  return `mcp__${name}__`;
}

async function withServer(server, work) {
  const { send, close } = server.url ? overHttp(server) : overStdio(server);
  let lastId = 0;
  const request = async (method, params) => {
    const id = ++lastId;
    for await (const message of await send({ jsonrpc: "2.0", id, method, params })) {
      if (message.id !== id || message.method) continue;
      if (message.error) throw new Error(message.error.message);
      return message.result;
    }
    throw new Error(`The MCP server ${server.name} did not answer ${method}.`);
  };
  try {
    await request("initialize", { protocolVersion: "2025-06-18", ...CLIENT });
    await send({ jsonrpc: "2.0", method: "notifications/initialized" });
    return await work(request);
  } finally {
    await close();
  }
}

function overHttp({ url, headers: [{ name, value }] }) {
  const headers = { [name]: value, accept: "application/json, text/event-stream" };
  return {
    async send(message) {
      const init = { method: "POST", headers: { ...headers, "content-type": "application/json" } };
      const response = await fetch(url, { ...init, body: JSON.stringify(message) });
      if (!response.ok) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
      const session = response.headers.get("mcp-session-id");
      if (session) headers["mcp-session-id"] = session;
      if (!message.id) return [];
      const isStream = response.headers.get("content-type")?.includes("event-stream");
      return isStream ? messagesIn(response.body) : [await response.json()];
    },
    close: () => headers["mcp-session-id"] && fetch(url, { method: "DELETE", headers }).catch(() => {}),
  };
}

function overStdio({ command, args, env }) {
  const variables = { ...process.env, ...Object.fromEntries(env.map(({ name, value }) => [name, value])) };
  const child = spawn(command, args, { env: variables, stdio: ["pipe", "pipe", "ignore"] });
  // Either way its output ends, which is reported.
  for (const source of [child, child.stdin]) source.on("error", () => {});
  process.on("exit", () => child.kill());
  const messages = messagesIn(child.stdout);
  return {
    send(message) {
      child.stdin.write(`${JSON.stringify(message)}\n`);
      // With no `return`, so that a loop which ends early leaves the stream open.
      return { [Symbol.asyncIterator]: () => ({ next: () => messages.next() }) };
    },
    close: () => child.stdin.end(),
  };
}

/** The JSON objects in lines of output, or in server-sent events. */
async function* messagesIn(stream) {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of stream) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop();
    for (const line of lines.map((each) => each.replace(/^data: ?/, "")))
      if (line.startsWith("{")) yield JSON.parse(line);
  }
}
