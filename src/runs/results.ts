import { failedSetupIn, outcomeOf, type Run, type RunResult } from "../../client/runs.ts";
import { isAuthRequired, reasonOf, toRpcError } from "../rpc/errors.ts";
import { stringOf } from "../rpc/message.ts";
import { interrupted } from "../sessions/refusals.ts";
import type { RunRow, RunTable } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";

const SUMMARY_TEXT_LENGTH = 200;

export function blankResult(agent: string, sessionId?: string): RunResult {
  return { agent, sessionId, text: "", stopReason: null, durationMs: 0, rejected: [] };
}

export function errorOf(error: unknown): NonNullable<RunResult["error"]> {
  const failure = toRpcError(error);
  const code = isAuthRequired(error) ? "auth_required" : stringOf(reasonOf(failure));
  return { code, message: failure.message, ...failedSetupIn(failure.data) };
}

/** How a turn went, without what was said or done in it. This much outlives the session. */
export function summaryOf(result: RunResult): RunResult {
  const { agent, outcome, sessionId, stopReason, error, verify, truncated, durationMs, usage, checkout } =
    result;
  const short = (text: string) => text.slice(0, SUMMARY_TEXT_LENGTH);
  return {
    ...blankResult(short(agent)),
    outcome,
    sessionId,
    truncated,
    durationMs,
    usage,
    checkout,
    stopReason: stopReason && short(stopReason),
    error: error && { code: short(error.code), message: short(error.message) },
    verify: verify && { ...verify, output: "" },
  };
}

/** A stored run as its owner sees it. */
export async function readRun(table: RunTable, shares: Shares, row: RunRow): Promise<Run> {
  const { id, owner, createdAt, endedAt, callbackState } = row;
  const isDone = row.state === "done";
  const resultOf = async (summary: RunResult, position: number): Promise<RunResult> => {
    if (summary.stopReason === null && !summary.error) {
      const durationMs = (endedAt ?? Date.now()) - createdAt;
      return { ...summary, durationMs, ...(isDone && { error: errorOf(interrupted()), outcome: "failed" }) };
    }
    const whole = await shares.of(owner).pacer.read(
      () => table.result(id, position),
      (text) => text?.length ?? 0,
    );
    const result: RunResult = whole === undefined ? { ...summary, truncated: true } : JSON.parse(whole);
    // Stored format 2 has no outcome.
    return { outcome: outcomeOf(result), ...result };
  };
  const results = await Promise.all((JSON.parse(row.summaries) as RunResult[]).map(resultOf));
  return { id, state: isDone ? "done" : "running", results, callback: callbackState ?? undefined };
}
