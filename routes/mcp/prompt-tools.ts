import type { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { RequestHandlerExtra } from "@modelcontextprotocol/sdk/shared/protocol.js";
import type { CallToolResult, ServerNotification, ServerRequest } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";
import { ignore } from "../../src/rpc/waiting.ts";
import { LocalClient } from "../../src/runs/local-client.ts";
import { type Run, run } from "../../src/runs/run.ts";
import { type TurnResult, unattendedTurn, type Watcher } from "../../src/runs/unattended-turn.ts";
import { agents, taskFields, turnResult } from "../run-fields.ts";
import { agent, type Caller, orToolError, sessionId } from "./tool.ts";

type Extra = RequestHandlerExtra<ServerRequest, ServerNotification>;

const SHORTEST_PROGRESS_GAP = 1000;
/** A client that resets its timeout on progress must hear of a silent agent too. */
const LONGEST_PROGRESS_GAP = 10_000;

const task = { prompt: z.string().min(1), ...taskFields };
const outputSchema = { results: z.array(turnResult) };

export function addPromptTools(server: McpServer, { gateway, user, signal }: Caller): void {
  const runTool = (request: Run, extra: Extra) =>
    withProgress(extra, signal, (watcher) => Promise.all(run(gateway, user, request, () => watcher)));

  server.registerTool(
    "acp_prompt",
    {
      description:
        "Send a prompt in a conversation and wait for the answer. With no sessionId it starts one.",
      inputSchema: { ...task, sessionId: sessionId.optional(), agent },
      outputSchema,
    },
    (request, extra) =>
      withProgress(extra, signal, (watcher) =>
        LocalClient.during(gateway, user, async (client) => [await unattendedTurn(client, request, watcher)]),
      ),
  );

  server.registerTool(
    "acp_delegate",
    {
      description: "Give one agent a task of its own, in a new session.",
      inputSchema: { ...task, agent },
      outputSchema,
    },
    ({ agent, ...request }, extra) =>
      runTool({ ...request, agents: agent === undefined ? undefined : [agent] }, extra),
  );

  server.registerTool(
    "acp_broadcast",
    {
      description: "Send one prompt to several agents at once, each in a new session.",
      inputSchema: { ...task, agents: agents.optional().describe("Default: all") },
      outputSchema,
    },
    ({ agents = gateway.pools.of(user).map((pool) => pool.agent.name), ...request }, extra) =>
      runTool({ ...request, agents }, extra),
  );

  server.registerTool(
    "acp_compare",
    {
      description: "Put one question to two or more agents, to compare their answers and times.",
      inputSchema: { ...task, agents: agents.min(2) },
      outputSchema,
    },
    runTool,
  );
}

function withProgress(
  { _meta, sendNotification }: Extra,
  signal: AbortSignal,
  work: (watcher: Watcher) => Promise<TurnResult[]>,
): Promise<CallToolResult> {
  const progressToken = _meta?.progressToken;
  let progress = 0;
  let toldAt = 0;
  const tell = (message: string): undefined => {
    if (progressToken === undefined || Date.now() - toldAt < SHORTEST_PROGRESS_GAP) return;
    toldAt = Date.now();
    const params = { progressToken, progress: ++progress, message };
    sendNotification({ method: "notifications/progress", params }).catch(ignore);
  };
  const pulse = setInterval(tell, LONGEST_PROGRESS_GAP, "Still working");
  const onUpdate: Watcher["onUpdate"] = ({ title }, { agent, text }) =>
    tell(`${agent}: ${typeof title === "string" ? title.slice(0, 200) : `${text.length} characters so far`}`);
  return orToolError(async () => {
    const results = await work({ signal, onUpdate });
    const text = results.map(report).join("\n\n");
    return {
      content: [{ type: "text", text }],
      structuredContent: { results },
      isError: results.every(({ error }) => error),
    };
  }).finally(() => clearInterval(pulse));
}

function report({ agent, sessionId, text, stopReason, durationMs, rejected, error }: TurnResult): string {
  const facts = [
    error?.code ?? stopReason,
    `${(durationMs / 1000).toFixed(1)} s`,
    sessionId && `sessionId ${sessionId}`,
  ];
  const refusals = rejected.map(({ title, kind, by }) => `Rejected (${by}): ${title ?? kind}`);
  return [`## ${agent} (${facts.filter(Boolean).join(", ")})`, text, ...refusals, error?.message]
    .filter(Boolean)
    .join("\n");
}
