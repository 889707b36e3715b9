import type { McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { ACP, SETTINGS } from "../../client/methods.ts";
import { repositoriesOf } from "../../src/config/repository-schema.ts";
import { placeFields } from "../../src/config/run-schema.ts";
import {
  fieldsOf,
  gatewayMetaOf,
  type Params,
  stringOf,
  withGatewayMeta,
  withoutGatewayMeta,
} from "../../src/rpc/message.ts";
import type { LocalClient } from "../../src/runs/local-client.ts";
import { agent, orToolError, sessionId, type ToolContext } from "./tool.ts";

const RECENT_SESSIONS = 20;
const MAX_HISTORY_LENGTH = 64_000;
const SPEAKERS = new Map<unknown, string>([
  ["user_message_chunk", "User"],
  ["agent_message_chunk", "Agent"],
]);

export function addSessionTools(
  server: McpServer,
  { config, runs, agentStatus, user, signal }: ToolContext,
): void {
  const asClient = (work: (client: LocalClient) => Promise<object>) =>
    orToolError(async () => {
      using client = runs.openClient(user);
      const data = await work(client);
      // The text is for a client that reads only that.
      return { content: [{ type: "text", text: JSON.stringify(data) }], structuredContent: { ...data } };
    });

  server.registerTool(
    "acp_status",
    {
      description: "List the agents and their state, your repositories, and your latest sessions.",
      annotations: { readOnlyHint: true },
    },
    () =>
      asClient(async (client) => {
        const { sessions } = await client.call(ACP.listSessions, {});
        const latest = (sessions as Params[]).slice(0, RECENT_SESSIONS);
        const repositories = repositoriesOf(config, user).map(({ name }) => name);
        return { agents: agentStatus(user), repositories, sessions: latest.map(flattened) };
      }),
  );

  server.registerTool(
    "acp_session_new",
    {
      description: "Start a conversation. Gives its sessionId, and the modes and models on offer.",
      inputSchema: z.object({ agent, ...placeFields }),
    },
    (place) => asClient(async (client) => flattened(await client.newSession(place, signal))),
  );

  server.registerTool(
    "acp_session_load",
    {
      description: "Read a conversation's state and last turns. Go on with it by acp_prompt.",
      inputSchema: z.object({ sessionId, turns: z.int().min(0).max(100).default(5) }),
      annotations: { readOnlyHint: true },
    },
    ({ sessionId, turns }) => asClient((client) => load(client, sessionId, turns)),
  );

  for (const setting of ["model", "mode"] as const) {
    const { method, field } = SETTINGS[setting];
    server.registerTool(
      `acp_session_set_${setting}`,
      {
        description: `Choose a conversation's ${setting}, of those that acp_session_new or acp_session_load lists.`,
        inputSchema: z.object({ sessionId, [field]: z.string() }),
      },
      (params) => asClient(async (client) => ({ ...params, ...(await client.call(method, params, signal)) })),
    );
  }

  server.registerTool(
    "acp_cancel",
    {
      description: "Cancel the turn that runs in a conversation, if any.",
      inputSchema: z.object({ sessionId }),
    },
    (params) => asClient(async (client) => ({ ...params, ...(await client.call(ACP.cancel, params)) })),
  );
}

async function load(client: LocalClient, sessionId: string, turns: number): Promise<object> {
  let history = "";
  let speaker: string | undefined;
  client.onNotification = (_method, params) => {
    const { sessionUpdate, content } = fieldsOf(params.update);
    const next = params.sessionId === sessionId ? SPEAKERS.get(sessionUpdate) : undefined;
    if (!next) return;
    history += `${next === speaker ? "" : `\n\n${next}: `}${stringOf(fieldsOf(content).text)}`;
    if (history.length > 2 * MAX_HISTORY_LENGTH) history = history.slice(-MAX_HISTORY_LENGTH);
    speaker = next;
  };
  const answer = await client.call(
    ACP.loadSession,
    withGatewayMeta({ sessionId, cwd: "/", mcpServers: [] }, { turns }),
  );
  return { sessionId, ...flattened(answer), history: history.slice(-MAX_HISTORY_LENGTH).trim() };
}

function flattened(answer: Params): Params {
  const { seq: _seq, ...facts } = gatewayMetaOf(answer);
  return { ...withoutGatewayMeta(answer), ...facts };
}
