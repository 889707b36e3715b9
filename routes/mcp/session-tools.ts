import type { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { z } from "zod";
import {
  fieldsOf,
  gatewayMetaOf,
  type Params,
  withGatewayMeta,
  withoutGatewayMeta,
} from "../../src/rpc/message.ts";
import { LocalClient } from "../../src/runs/local-client.ts";
import { taskFields } from "../run-fields.ts";
import { agent, type Caller, dataResult, orToolError, sessionId } from "./tool.ts";

const RECENT_SESSIONS = 20;
const MAX_HISTORY_LENGTH = 64_000;
const SPEAKERS: Record<string, string> = { user_message_chunk: "User", agent_message_chunk: "Agent" };

export function addSessionTools(server: McpServer, { gateway, user, signal }: Caller): void {
  const asClient = (work: (client: LocalClient) => Promise<object>) =>
    orToolError(async () => dataResult(await LocalClient.during(gateway, user, work)));

  server.registerTool(
    "acp_status",
    {
      description: "List the agents and their state, and your latest sessions.",
      annotations: { readOnlyHint: true },
    },
    () =>
      asClient(async (client) => {
        const { sessions } = await client.call("session/list", {});
        const latest = (sessions as Params[]).slice(0, RECENT_SESSIONS);
        return { agents: await gateway.agentStatus(user), sessions: latest.map(flattened) };
      }),
  );

  server.registerTool(
    "acp_session_new",
    {
      description: "Start a conversation. Gives its sessionId, and the modes and models on offer.",
      inputSchema: { agent, cwd: taskFields.cwd },
    },
    ({ agent, cwd }) => asClient(async (client) => flattened(await client.newSession(agent, cwd, signal))),
  );

  server.registerTool(
    "acp_session_load",
    {
      description: "Read a conversation's state and last turns. Go on with it by acp_prompt.",
      inputSchema: { sessionId, turns: z.int().min(0).max(100).default(5) },
      annotations: { readOnlyHint: true },
    },
    ({ sessionId, turns }) => asClient((client) => load(client, sessionId, turns)),
  );

  for (const setting of ["model", "mode"]) {
    server.registerTool(
      `acp_session_set_${setting}`,
      {
        description: `Choose a conversation's ${setting}, of those that acp_session_new or acp_session_load lists.`,
        inputSchema: { sessionId, [`${setting}Id`]: z.string() },
      },
      (params) =>
        asClient(async (client) => ({
          ...params,
          ...(await client.call(`session/set_${setting}`, params, signal)),
        })),
    );
  }

  server.registerTool(
    "acp_cancel",
    { description: "Cancel the turn that runs in a conversation, if any.", inputSchema: { sessionId } },
    (params) => asClient(async (client) => ({ ...params, ...(await client.call("session/cancel", params)) })),
  );
}

async function load(client: LocalClient, sessionId: string, turns: number): Promise<object> {
  let history = "";
  let speaker: string | undefined;
  client.listener = (_method, params) => {
    const { sessionUpdate, content } = fieldsOf(params.update);
    const next = params.sessionId === sessionId ? SPEAKERS[String(sessionUpdate)] : undefined;
    if (!next) return;
    history += `${next === speaker ? "" : `\n\n${next}: `}${fieldsOf(content).text ?? ""}`;
    if (history.length > 2 * MAX_HISTORY_LENGTH) history = history.slice(-MAX_HISTORY_LENGTH);
    speaker = next;
  };
  const answer = await client.call(
    "session/load",
    withGatewayMeta({ sessionId, cwd: "/", mcpServers: [] }, { turns }),
  );
  return { sessionId, ...flattened(answer), history: history.slice(-MAX_HISTORY_LENGTH).trim() };
}

function flattened(answer: Params): Params {
  const { seq: _seq, ...facts } = gatewayMetaOf(answer);
  return { ...withoutGatewayMeta(answer), ...facts };
}
