import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { expect, onTestFinished } from "vitest";

const INFO = { name: "test", version: "1" };

/** The published client of each revision of MCP. */
const CLIENTS = {
  async "2025-11-25"(url, options) {
    const client = new Client(INFO);
    const transport = new StreamableHTTPClientTransport(url, options);
    await client.connect(transport);
    const callTool = (params, more) => client.callTool(params, undefined, more);
    return { client, callTool, revision: transport.protocolVersion };
  },
  async "2026-07-28"(url, options) {
    const client = new current.Client(INFO, { versionNegotiation: { mode: "auto" } });
    await client.connect(new current.StreamableHTTPClientTransport(url, options));
    const callTool = (params, more) => client.callTool(params, more);
    return { client, callTool, revision: client.getNegotiatedProtocolVersion() };
  },
};

export const REVISIONS = Object.keys(CLIENTS);

/** A client of /mcp that speaks this revision, until the test ends. `options` are its transport's. */
export async function mcpClient(revision, gateway, token = gateway.token, options = {}) {
  const requestInit = { headers: token ? { authorization: `Bearer ${token}` } : {} };
  const url = new URL("/mcp", gateway.url);
  const { client, callTool, revision: spoken } = await CLIENTS[revision](url, { requestInit, ...options });
  onTestFinished(() => client.close());
  expect(spoken).toBe(revision);
  // Listing makes the client check each result against its tool's schema.
  const { tools } = await client.listTools();
  const call = (name, input = {}, more = {}) => callTool({ name: `acp_${name}`, arguments: input }, more);
  const data = async (name, input) => (await call(name, input)).structuredContent;
  return { client, tools, call, data };
}
