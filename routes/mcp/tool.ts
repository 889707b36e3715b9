import type { CallToolResult } from "@modelcontextprotocol/server";
import { z } from "zod";
import type { Config } from "../../src/config/schema.ts";
import { errorOf } from "../../src/runs/results.ts";
import type { Runs } from "../../src/runs/runs.ts";
import type { User } from "../../src/users/user.ts";
import type { Pools } from "../../src/workers/pools.ts";

export interface ToolContext {
  config: Config;
  runs: Runs;
  pools: Pools;
  agentStatus(user: User): object[];
  user: User;
  /** Aborts when the caller cancels or leaves. */
  signal: AbortSignal;
}

export const sessionId = z.string().describe("From acp_session_new, acp_status or an earlier result");
export const agent = z.string().optional().describe("A name from acp_status. Default: the default agent");

/** A failure is for the model to read, so it is a result and not a protocol error. */
export async function orToolError(work: () => Promise<CallToolResult>): Promise<CallToolResult> {
  try {
    return await work();
  } catch (error) {
    const { code, message } = errorOf(error);
    return { isError: true, content: [{ type: "text", text: `${code}: ${message}` }] };
  }
}
