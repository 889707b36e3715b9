import type { CheckoutProgress } from "../../client/checkouts.ts";
import { ACP, GATEWAY } from "../../client/methods.ts";
import { outcomeOf, type Rejection, type RunResult } from "../../client/runs.ts";
import { asDelay, onAbort } from "../async/waiting.ts";
import type { Checkout } from "../checkouts/checkout.ts";
import { isRefusal, logIfFault, RpcError } from "../rpc/errors.ts";
import { fieldsOf, gatewayMetaOf, type Params, stringOf } from "../rpc/message.ts";
import { verify } from "../sessions/files/checkout-actions.ts";
import type { Session } from "../sessions/session.ts";
import type { User } from "../users/user.ts";
import { LocalClient, type LocalClientContext, type NewSessionOptions } from "./local-client.ts";
import { blankResult, errorOf } from "./results.ts";

const MAX_TEXT_LENGTH = 2 ** 22;
const MAX_REJECTIONS = 100;

export interface Task extends NewSessionOptions {
  prompt: string | Params[];
  /** With none, the turn gets a new session. */
  sessionId?: string;
  model?: string;
  /** What becomes of a permission request: `wait` leaves it to /v2/approvals. Default: `reject`. */
  approvals?: "reject" | "wait";
  timeoutMs: number;
  /** The caller's `traceparent` and `tracestate`. */
  traceContext?: Params;
  /** The conversation is meant to go on, so its worker is not freed after the turn. */
  keepsWorker?: boolean;
}

export interface Watcher {
  /** Cancels the turn. If its reason is a refusal, the result has that as its error. */
  signal: AbortSignal;
  onCheckout?(progress: CheckoutProgress, result: Readonly<RunResult>): void;
  /** The prompt is sent only once this has resolved. */
  onSession?(result: Readonly<RunResult>): Promise<void>;
  /** While a promise that it returns is pending, it is given no more than the batch at hand. */
  onUpdate?(update: Params, result: Readonly<RunResult>): Promise<void> | undefined;
}

/** One agent's part of a run: a turn, and then a look at its checkout. It never rejects. */
export async function runTask(
  context: LocalClientContext,
  user: User,
  task: Task,
  watcher: Watcher,
): Promise<RunResult> {
  let result: RunResult;
  try {
    using client = new LocalClient(context, user);
    result = await unattendedTurn(client, task, watcher);
    const session = context.sessions.peek(result.sessionId ?? "");
    // The worker is freed. The session stays, to be read or carried on.
    if (!task.keepsWorker) await session?.close().catch(logIfFault);
    if (session?.checkout) result = await inspect(session, session.checkout, result, watcher.signal);
  } catch (error) {
    result = { ...blankResult(task.agent ?? ""), error: errorOf(error) };
  }
  return { ...result, outcome: outcomeOf(result) };
}

/** One prompt with no person attached. It never rejects: a failure is part of the result. */
async function unattendedTurn(client: LocalClient, task: Task, watcher: Watcher): Promise<RunResult> {
  const start = performance.now();
  const result = blankResult(task.agent ?? "");
  const stop = new AbortController();
  using _timer = setTimeout(() => {
    const message = `The turn was cancelled after ${task.timeoutMs / 1000} s. Raise timeoutMs to give it longer.`;
    result.error = { code: "timed_out", message };
    stop.abort();
  }, asDelay(task.timeoutMs));
  using _watch = onAbort(watcher.signal, (reason) => {
    if (reason instanceof RpcError) result.error = errorOf(reason);
    stop.abort();
  });
  client.leavesApprovals = task.approvals === "wait";
  client.onNotification = (method, params) => collect(result, method, params, watcher);
  try {
    const opened = task.sessionId === undefined ? await client.newSession(task, stop.signal) : undefined;
    const sessionId = task.sessionId ?? String(opened?.sessionId);
    result.agent = opened ? String(gatewayMetaOf(opened).agent) : await client.agentOf(sessionId);
    result.sessionId = sessionId;
    await watcher.onSession?.(result);
    if (task.model !== undefined) await client.setModel(sessionId, task.model, stop.signal);
    stop.signal.throwIfAborted();
    stop.signal.addEventListener("abort", () => client.notify(ACP.cancel, { sessionId }));
    const prompt = typeof task.prompt === "string" ? [{ type: "text", text: task.prompt }] : task.prompt;
    const answer = await client.call(ACP.prompt, { sessionId, prompt, _meta: task.traceContext });
    result.stopReason = stringOf(answer.stopReason);
  } catch (error) {
    if (stop.signal.aborted) result.stopReason = "cancelled";
    else result.error = errorOf(error);
  }
  return { ...result, durationMs: Math.round(performance.now() - start) };
}

function collect(
  result: RunResult,
  method: string,
  params: Params,
  watcher: Watcher,
): Promise<void> | undefined {
  if (method === GATEWAY.checkoutProgress)
    watcher.onCheckout?.(params as unknown as CheckoutProgress, result);
  if (params.sessionId !== result.sessionId) return undefined;
  if (method === GATEWAY.permissionDecided && params.decision === "deny") {
    const { title, kind, by, rule } = params as unknown as Rejection;
    if (result.rejected.length < MAX_REJECTIONS) result.rejected.push({ title, kind, by, rule });
  }
  if (method === GATEWAY.turnEnded) result.usage = params.usage as RunResult["usage"];
  if (method !== ACP.update) return undefined;
  const update = fieldsOf(params.update);
  const { text } = fieldsOf(update.content);
  if (update.sessionUpdate === "agent_message_chunk" && typeof text === "string") {
    const room = MAX_TEXT_LENGTH - result.text.length;
    result.text += text.slice(0, room);
    if (text.length > room) result.truncated = true;
  }
  return watcher.onUpdate?.(update, result);
}

/** A result that lacks the `verify` of its repository never looks like a success: it is cancelled, or has an error. */
async function inspect(
  session: Session,
  checkout: Checkout,
  ofTurn: RunResult,
  signal: AbortSignal,
): Promise<RunResult> {
  const result = { ...ofTurn, checkout: checkout.info };
  try {
    const { verify: _earlier, ...changes } = await checkout.changes();
    result.changes = changes;
    if (!result.error && result.stopReason !== "cancelled")
      result.verify = await verify(session, signal, { endsRun: true });
  } catch (error) {
    if (isRefusal(error, "request_cancelled")) result.stopReason = "cancelled";
    else if (!signal.aborted) result.error ??= errorOf(error);
    else if (signal.reason instanceof RpcError) result.error ??= errorOf(signal.reason);
    else result.stopReason = "cancelled";
  }
  return result;
}
