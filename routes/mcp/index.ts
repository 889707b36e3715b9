import { hash, randomUUID } from "node:crypto";
import type { FastifyInstance } from "fastify";
import { ACP } from "../../client/methods.ts";
import type { Gateway } from "../../src/gateway.ts";
import { fieldsOf } from "../../src/rpc/message.ts";
import { readBodies } from "../bodies.ts";
import { Problem } from "../problem.ts";
import { parseBody } from "../read-message.ts";

const SESSION_HEADER = "mcp-session-id";
const config = { checksOrigin: true };
const schema = { summary: "The agents as MCP tools, over Streamable HTTP" };

/** MCP with a server for each request, so that any node can take any call and a restart loses nothing. */
export async function mcpRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  const { runs, pools, agentStatus } = gateway;
  readBodies(app);

  app.post("/mcp", { config, schema }, async (request, reply) => {
    const message = parseBody(String(request.body ?? ""));
    const { id, method, params } = fieldsOf(message);

    // Before revision 2026-07-28, a cancel is a message of its own that names the request. The session id stands for
    // no state, and only tells one client's request ids from another's. Since then, a client closes the request.
    const client = request.headers[SESSION_HEADER] ?? randomUUID();
    const runIdOf = (requestId: unknown) =>
      hash("sha256", JSON.stringify([request.user.name, client, requestId]));
    if (method === ACP.initialize) reply.header(SESSION_HEADER, client);
    if (method === "notifications/cancelled") runs.cancelOnAnyNode(runIdOf(fieldsOf(params).requestId));
    const cancel = new AbortController();
    const signal = request.bearer.whileCallerStays(reply, cancel);
    if (method === "tools/call" && !signal.aborted)
      reply.raw.once("close", runs.addUnstored(runIdOf(id), cancel));

    // Loaded at the first call, since most gateways never get one.
    const { answer } = await import("./server.ts");
    const context = { config: gateway.config, runs, pools, agentStatus, user: request.user, signal };
    await answer(context, reply, message);
  });

  app.route({
    method: ["GET", "DELETE"],
    url: "/mcp",
    config,
    schema: { hide: true },
    handler(_request, reply) {
      reply.header("allow", "POST");
      throw new Problem(405, "This MCP server keeps no stream or session. Send each message as a POST.");
    },
  });
}
