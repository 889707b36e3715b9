import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { onTestFinished } from "vitest";
import { z } from "zod";

export const MCP_SECRET = "secret-of-the-operators-server";

/** An operator's MCP server on loopback, with sessions and one tool, until the test ends. `config` names it. */
export async function mcpServer({ startDelay = 0 } = {}) {
  const requests = [];
  const transports = new Map();
  const http = createServer(async (request, response) => {
    const { url, headers } = request;
    requests.push({ url, headers });
    if (headers.authorization !== `Bearer ${MCP_SECRET}`) return void response.writeHead(401).end();
    const transport = transports.get(headers["mcp-session-id"]) ?? (await newSession(transports, startDelay));
    await transport.handleRequest(request, response);
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  const close = () => void http.close().closeAllConnections();
  onTestFinished(close);
  const url = `http://127.0.0.1:${http.address().port}/tracker/?team=1`;
  return { requests, close, config: { url, headers: { Authorization: `Bearer ${MCP_SECRET}` } } };
}

async function newSession(transports, delay) {
  await sleep(delay);
  const server = new McpServer({ name: "tracker", version: "1" });
  server.registerTool(
    "lookup",
    { description: "Finds a ticket", inputSchema: { id: z.string() } },
    ({ id }) => ({
      content: [{ type: "text", text: `Ticket ${id} is open, says ${MCP_SECRET}.` }],
    }),
  );
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void transports.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}
