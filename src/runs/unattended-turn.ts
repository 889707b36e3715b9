import { AUTH_REQUIRED, toRpcError } from "../rpc/errors.ts";
import { fieldsOf, gatewayMetaOf, type Params } from "../rpc/message.ts";
import { asDelay } from "../rpc/waiting.ts";
import { SESSION_UPDATE } from "../sessions/entries.ts";
import type { LocalClient } from "./local-client.ts";

export const MAX_TEXT_LENGTH = 2 ** 22;
const MAX_REJECTIONS = 100;

export interface Task {
  prompt: string | Params[];
  /** With none, the turn gets a new session, of `agent` and in `cwd`. */
  sessionId?: string;
  agent?: string;
  cwd?: string;
  timeoutMs: number;
}

export interface Watcher {
  /** Aborts when the caller has left. */
  signal: AbortSignal;
  /** While a promise that it returns is pending, it is given no more than the batch at hand. */
  onUpdate?(update: Params, result: Readonly<TurnResult>): Promise<void> | undefined;
}

export interface TurnResult {
  agent: string;
  sessionId?: string;
  text: string;
  /** There was more text, which the session's log has. */
  truncated?: boolean;
  stopReason: string | null;
  durationMs: number;
  /** The tool calls that were not allowed. */
  rejected: { title?: string; kind?: string; by: string; rule: string }[];
  error?: { code: string; message: string };
}

/** One prompt with nobody to ask. It never rejects: a failure is part of the result. */
export async function unattendedTurn(client: LocalClient, task: Task, watcher: Watcher): Promise<TurnResult> {
  const start = performance.now();
  const result: TurnResult = {
    agent: task.agent ?? "",
    text: "",
    stopReason: null,
    durationMs: 0,
    rejected: [],
  };
  const stop = new AbortController();
  const leave = () => stop.abort();
  const timer = setTimeout(() => {
    const message = `The turn was cancelled after ${task.timeoutMs / 1000} s. Raise timeoutMs to give it longer.`;
    result.error = { code: "timed_out", message };
    stop.abort();
  }, asDelay(task.timeoutMs));
  watcher.signal.addEventListener("abort", leave);
  if (watcher.signal.aborted) leave();
  try {
    const sessionId = await findSession(client, task, result, stop.signal);
    stop.signal.throwIfAborted();
    stop.signal.addEventListener("abort", () => client.notify("session/cancel", { sessionId }));
    client.listener = (method, params) =>
      params.sessionId === sessionId ? collect(result, method, params, watcher) : undefined;
    const prompt = typeof task.prompt === "string" ? [{ type: "text", text: task.prompt }] : task.prompt;
    result.stopReason = String((await client.call("session/prompt", { sessionId, prompt })).stopReason);
  } catch (error) {
    if (stop.signal.aborted) result.stopReason = "cancelled";
    else result.error = errorOf(error);
  } finally {
    clearTimeout(timer);
    watcher.signal.removeEventListener("abort", leave);
  }
  return { ...result, durationMs: Math.round(performance.now() - start) };
}

export function errorOf(error: unknown): { code: string; message: string } {
  const { code, data, message } = toRpcError(error);
  return {
    code: String(code === AUTH_REQUIRED ? "auth_required" : (fieldsOf(data).code ?? "agent_error")),
    message,
  };
}

async function findSession(
  client: LocalClient,
  task: Task,
  result: TurnResult,
  signal: AbortSignal,
): Promise<string> {
  if (task.sessionId === undefined) {
    const answer = await client.newSession(task.agent, task.cwd, signal);
    result.agent = String(gatewayMetaOf(answer).agent);
    result.sessionId = String(answer.sessionId);
  } else {
    result.agent = (await client.core.sessions.open(client.user, task.sessionId)).record.agent;
    result.sessionId = task.sessionId;
  }
  return result.sessionId;
}

function collect(
  result: TurnResult,
  method: string,
  params: Params,
  watcher: Watcher,
): Promise<void> | undefined {
  if (method === "_gateway/permission_decided" && params.decision === "deny") {
    const { title, kind, by, rule } = params as TurnResult["rejected"][number];
    if (result.rejected.length < MAX_REJECTIONS) result.rejected.push({ title, kind, by, rule });
  }
  if (method !== SESSION_UPDATE) return undefined;
  const update = fieldsOf(params.update);
  const { text } = fieldsOf(update.content);
  if (update.sessionUpdate === "agent_message_chunk" && typeof text === "string") {
    const room = MAX_TEXT_LENGTH - result.text.length;
    result.text += text.slice(0, room);
    if (text.length > room) result.truncated = true;
  }
  return watcher.onUpdate?.(update, result);
}
