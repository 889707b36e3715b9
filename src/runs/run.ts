import { outcomeOf, type RunResult } from "../../client/runs.ts";
import type { Checkout } from "../checkouts/checkout.ts";
import type { ConnectionContext } from "../connections/context.ts";
import { isRefusal, logIfFault, RpcError } from "../rpc/errors.ts";
import { verify } from "../sessions/files/checkout-actions.ts";
import type { Session } from "../sessions/session.ts";
import type { User } from "../users/user.ts";
import { LocalClient } from "./local-client.ts";
import { blankResult, errorOf } from "./results.ts";
import { type Task, unattendedTurn, type Watcher } from "./unattended-turn.ts";

/** One agent's part of a run: a turn, and then a look at its checkout. It never rejects. */
export async function runTask(
  context: ConnectionContext,
  user: User,
  task: Task,
  watcher: Watcher,
): Promise<RunResult> {
  const result = await carryOut(context, user, task, watcher);
  return { ...result, outcome: outcomeOf(result) };
}

async function carryOut(
  context: ConnectionContext,
  user: User,
  task: Task,
  watcher: Watcher,
): Promise<RunResult> {
  try {
    using client = new LocalClient(context, user);
    const result = await unattendedTurn(client, task, watcher);
    const session = context.sessions.peek(result.sessionId ?? "");
    // The worker is freed. The session stays, to be read or carried on.
    if (!task.keepsWorker) await session?.close().catch(logIfFault);
    return session?.checkout ? await inspect(session, session.checkout, result, watcher.signal) : result;
  } catch (error) {
    return { ...blankResult(task.agent ?? ""), error: errorOf(error) };
  }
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
