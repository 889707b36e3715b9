import type { CallToolResult, McpServer, ServerContext } from "@modelcontextprotocol/server";
import { z } from "zod";
import type { RunResult } from "../../client/runs.ts";
import { ignore } from "../../src/async/waiting.ts";
import { agents, taskFields } from "../../src/config/run-schema.ts";
import { type RunRequest, tasksOf } from "../../src/runs/request.ts";
import type { Watcher } from "../../src/runs/task.ts";
import { runResult, whenBusy } from "../run-fields.ts";
import { traceContextOf } from "../trace-context.ts";
import { report } from "./report.ts";
import { agent, orToolError, sessionId, type ToolContext } from "./tool.ts";

const SHORTEST_PROGRESS_GAP = 1000;
/** A client that resets its timeout on progress must hear of a silent agent too. */
const LONGEST_PROGRESS_GAP = 10_000;

const task = z.object({ prompt: z.string().min(1), ...taskFields });
const outputSchema = z.object({ results: z.array(runResult) });

export function addPromptTools(server: McpServer, { runs, pools, user, signal }: ToolContext): void {
  function addTool<Input extends object>(
    name: string,
    description: string,
    inputSchema: z.ZodType<Input>,
    work: (request: Input, watcher: Watcher) => Promise<RunResult[]>,
  ): void {
    server.registerTool(name, { description, inputSchema, outputSchema }, (request, call) =>
      withProgress(call, signal, (watcher) => work({ ...request, ...parentSpanOf(call) }, watcher)),
    );
  }

  async function runAll(request: RunRequest, watcher: Watcher): Promise<RunResult[]> {
    const tasks = tasksOf((await runs.plan(user, request)).request);
    return Promise.all(tasks.map((each) => runs.runTask(user, each, watcher)));
  }

  addTool(
    "acp_prompt",
    "Send a prompt in a conversation and wait for the answer. With no sessionId it starts one.",
    task.extend({ sessionId: sessionId.optional(), agent, whenBusy }),
    async (request, watcher) => {
      // A session that is named keeps its agent and folder. But work meant for a checkout must not land elsewhere.
      if (request.repository ?? request.ref ?? (request.whenBusy && request.model))
        await runs.plan(user, request);
      return [await runs.runTask(user, { ...request, keepsWorker: true }, watcher)];
    },
  );

  addTool(
    "acp_delegate",
    "Give one agent a task of its own, in a new session.",
    task.extend({ agent }),
    ({ agent, ...request }, watcher) =>
      runAll({ ...request, agents: agent === undefined ? undefined : [agent] }, watcher),
  );

  addTool(
    "acp_broadcast",
    "Send one prompt to several agents at once, each in a new session.",
    task.extend({ agents: agents.optional().describe("Default: all") }),
    ({ agents = pools.of(user).map((pool) => pool.agent.name), ...request }, watcher) =>
      runAll({ ...request, agents }, watcher),
  );

  addTool(
    "acp_compare",
    "Put one question to two or more agents, to compare their answers and times.",
    task.extend({ agents: agents.min(2) }),
    runAll,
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
