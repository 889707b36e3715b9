// An MCP server on stdio with one tool. It needs no package, so that it can run in a worker's sandbox.
import { createInterface } from "node:readline";

const inputSchema = { type: "object", properties: { id: { type: "string" } } };
const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "docs", version: "1" },
  }),
  "tools/list": () => ({ tools: [{ name: "lookup", description: "Finds a page", inputSchema }] }),
  "tools/call": (call) => ({ content: [{ type: "text", text: `Page ${call.arguments.id} exists.` }] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const result = METHODS[method]?.(params);
  const answer = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
