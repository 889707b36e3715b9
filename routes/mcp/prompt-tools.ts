import type { CallToolResult, McpServer, ServerContext } from "@modelcontextprotocol/server";
import { z } from "zod";
import type { RunResult } from "../../client/runs.ts";
import { ignore } from "../../src/async/waiting.ts";
import type { RunRequest } from "../../src/runs/runs.ts";
import type { Watcher } from "../../src/runs/task.ts";
import { agents, runResult, taskFields } from "../run-fields.ts";
import { traceContextOf } from "../trace-context.ts";
import { report } from "./report.ts";
import { agent, orToolError, sessionId, type ToolContext } from "./tool.ts";

const SHORTEST_PROGRESS_GAP = 1000;
/** A client that resets its timeout on progress must hear of a silent agent too. */
const LONGEST_PROGRESS_GAP = 10_000;

const task = { prompt: z.string().min(1), ...taskFields };
const outputSchema = z.object({ results: z.array(runResult) });

export function addPromptTools(server: McpServer, { runs, pools, user, signal }: ToolContext): void {
  const runTool = (request: RunRequest, call: ServerContext) =>
    withProgress(call, signal, async (watcher) => {
      const tasks = await runs.tasksOf(user, { ...request, ...parentSpanOf(call) });
      return Promise.all(tasks.map((each) => runs.runTask(user, each, watcher)));
    });

  server.registerTool(
    "acp_prompt",
    {
      description:
        "Send a prompt in a conversation and wait for the answer. With no sessionId it starts one.",
      inputSchema: z.object({ ...task, sessionId: sessionId.optional(), agent }),
      outputSchema,
    },
    (request, call) =>
      withProgress(call, signal, async (watcher) => {
        // A session that is named keeps its agent and folder. But work meant for a checkout must not land elsewhere.
        if (request.repository ?? request.ref) await runs.tasksOf(user, request);
        return [await runs.runTask(user, { ...request, ...parentSpanOf(call), keepsWorker: true }, watcher)];
      }),
  );

  server.registerTool(
    "acp_delegate",
    {
      description: "Give one agent a task of its own, in a new session.",
      inputSchema: z.object({ ...task, agent }),
      outputSchema,
    },
    ({ agent, ...request }, call) =>
      runTool({ ...request, agents: agent === undefined ? undefined : [agent] }, call),
  );

  server.registerTool(
    "acp_broadcast",
    {
      description: "Send one prompt to several agents at once, each in a new session.",
      inputSchema: z.object({ ...task, agents: agents.optional().describe("Default: all") }),
      outputSchema,
    },
    ({ agents = pools.of(user).map((pool) => pool.agent.name), ...request }, call) =>
      runTool({ ...request, agents }, call),
  );

  server.registerTool(
    "acp_compare",
    {
      description: "Put one question to two or more agents, to compare their answers and times.",
      inputSchema: z.object({ ...task, agents: agents.min(2) }),
      outputSchema,
    },
    runTool,
  );
}

function parentSpanOf({ http, mcpReq }: ServerContext) {
  return { traceContext: traceContextOf(Object.fromEntries(http?.req?.headers ?? []), mcpReq._meta) };
}

function withProgress(
  { mcpReq: { _meta, notify } }: ServerContext,
  signal: AbortSignal,
  work: (watcher: Watcher) => Promise<RunResult[]>,
): Promise<CallToolResult> {
  const progressToken = _meta?.progressToken;
  let progress = 0;
  let toldAt = 0;
  const tell = (message: string): undefined => {
    if (progressToken === undefined || Date.now() - toldAt < SHORTEST_PROGRESS_GAP) return;
    toldAt = Date.now();
    const params = { progressToken, progress: ++progress, message };
    notify({ method: "notifications/progress", params }).catch(ignore);
  };
  const pulse = setInterval(tell, LONGEST_PROGRESS_GAP, "Still working");
  const onUpdate: Watcher["onUpdate"] = ({ title }, { agent, text }) =>
    tell(`${agent}: ${typeof title === "string" ? title.slice(0, 200) : `${text.length} characters so far`}`);
  const onCheckout: Watcher["onCheckout"] = ({ repository, step }, { agent }) =>
    tell(`${agent}: ${step} of ${repository}`);
  return orToolError(async () => {
    const results = await work({ signal, onUpdate, onCheckout });
    const text = results.map(report).join("\n\n");
    return {
      content: [{ type: "text", text }],
      structuredContent: { results },
      isError: results.every(({ error }) => error),
    };
  }).finally(() => clearInterval(pulse));
}
