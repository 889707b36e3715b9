import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import type { FastifyReply } from "fastify";
import { version } from "../../src/package.ts";
import { addPromptTools } from "./prompt-tools.ts";
import { addSessionTools } from "./session-tools.ts";
import type { ToolContext } from "./tool.ts";

const INSTRUCTIONS =
  "These tools drive coding agents. Nobody is there to approve what an agent does, so whatever needs " +
  "approval is rejected, and listed in the result. Start with acp_status to see the agents.";

/** Handles one MCP message with a server of its own, in the revision of MCP that the message is written in. */
export async function answer(context: ToolContext, reply: FastifyReply, message: unknown): Promise<void> {
  // Always a stream, whose comments keep a proxy or a client from giving up on a long, silent call.
  const handler = createMcpHandler(() => serverFor(context), { responseMode: "sse" });
  for (const [name, value] of Object.entries(reply.getHeaders())) reply.raw.setHeader(name, value ?? "");
  await toNodeHandler(handler)(reply.request.raw, reply.hijack().raw, message);
}

function serverFor(context: ToolContext): McpServer {
  // The tools never change, so a client has no reason to hold a stream open for news of them.
  const capabilities = { tools: { listChanged: false } };
  const server = new McpServer(
    { name: "acp-gateway", version },
    { instructions: INSTRUCTIONS, capabilities },
  );
  addPromptTools(server, context);
  addSessionTools(server, context);
  return server;
}
