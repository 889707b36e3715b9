import { failedSetupIn, outcomeOf, RUN_PHASES, type Run, type RunResult } from "../../client/runs.ts";
import { isAuthRequired, reasonOf, toRpcError } from "../rpc/errors.ts";
import { stringOf } from "../rpc/message.ts";
import { interrupted } from "../sessions/refusals.ts";
import type { RunRow, RunTable } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";

const SUMMARY_TEXT_LENGTH = 200;

/** A result so far, with what another process needs to go on from there. It has a `phase` until it is complete. */
export interface TaskState extends RunResult {
  /** The session that is being opened for it. */
  opening?: string;
  /** Of the prompt that it is about to send, or has sent. The session knows which. */
  promptId?: string;
}

export function blankResult(agent: string, sessionId?: string): RunResult {
  return { agent, sessionId, text: "", stopReason: null, durationMs: 0, rejected: [] };
}

export function completed({
  phase: _phase,
  opening: _opening,
  promptId: _id,
  progress: _progress,
  ...result
}: TaskState): RunResult {
  return { ...result, outcome: outcomeOf(result) };
}

export function isComplete({ phase, stopReason, error }: TaskState): boolean {
  return phase === undefined && (stopReason !== null || error !== undefined);
}

export function errorOf(error: unknown): NonNullable<RunResult["error"]> {
  const failure = toRpcError(error);
  const code = isAuthRequired(error) ? "auth_required" : stringOf(reasonOf(failure));
  return { code, message: failure.message, ...failedSetupIn(failure.data) };
}

/** How a task went, without what was said or done in it. This much outlives the session. */
export function summaryOf(state: TaskState): TaskState {
  const { agent, text: _text, changes: _changes, stopReason, error, verify, steps, ...facts } = state;
  const short = (text: string) => text.slice(0, SUMMARY_TEXT_LENGTH);
  return {
    ...facts,
    agent: short(agent),
    text: "",
    rejected: [],
    rejectedCount: state.rejected.length || state.rejectedCount,
    stopReason: stopReason && short(stopReason),
    error: error && { code: short(error.code), message: short(error.message) },
    verify: verify && { ...verify, output: "" },
    steps: steps?.map(({ output: _output, ...step }) => step),
  };
}

export function summariesOf({ summaries }: RunRow): TaskState[] {
  return JSON.parse(summaries);
}

/** The whole of what a summary stands for, as far as that is still kept. */
export async function wholeOf(
  table: RunTable,
  shares: Shares,
  row: RunRow,
  position: number,
  summary: TaskState,
): Promise<TaskState> {
  const whole = await shares.of(row.owner).pacer.read(
    () => table.result(row.id, position),
    (text) => text?.length ?? 0,
  );
  return whole === undefined ? { ...summary, truncated: true } : JSON.parse(whole);
}

/** A stored run as its owner sees it. */
export async function readRun(table: RunTable, shares: Shares, row: RunRow): Promise<Run> {
  const resultOf = async (summary: TaskState, position: number) => {
    if (!isComplete(summary)) return summary;
    const result = await wholeOf(table, shares, row, position, summary);
    // Stored format 2 has no outcome.
    return { outcome: outcomeOf(result), ...result };
  };
  return runOf(row, await Promise.all(summariesOf(row).map(resultOf)));
}

/** With no `states`, each result is in its short form. */
export function runOf(row: RunRow, states = summariesOf(row)): Run {
  const results = states.map((state) => (isComplete(state) ? state : unfinished(row, state)));
  const isoTime = (time: number | null) => (time === null ? undefined : new Date(time).toISOString());
  return {
    id: row.id,
    user: row.owner,
    title: row.title ?? undefined,
    state: row.state === "done" ? "done" : "running",
    phase: RUN_PHASES.find((phase) => results.some((result) => result.phase === phase)),
    repository: row.repository ?? undefined,
    schedule: row.schedule ?? undefined,
    createdAt: new Date(row.createdAt).toISOString(),
    startedAt: isoTime(row.startedAt),
    endedAt: isoTime(row.endedAt),
    results,
    callback: row.callbackState ?? undefined,
  };
}

function unfinished(
  row: RunRow,
  { agent, sessionId, phase, attempts, steps, progress, usage, checkout }: TaskState,
): RunResult {
  const durationMs =
    row.state === "queued" ? 0 : (row.endedAt ?? Date.now()) - (row.startedAt ?? row.createdAt);
  const result = { ...blankResult(agent, sessionId), attempts, steps, usage, checkout, durationMs };
  // Up to stored format 5, a run that a crash had cut short was ended with its results left as they were.
  if (row.state === "done") return completed({ ...result, error: errorOf(interrupted()) });
  const first = row.repository !== null && sessionId === undefined ? "checkout" : "turn";
  return row.state === "queued"
    ? { ...result, phase: "queued" }
    : { ...result, phase: phase ?? first, progress };
}
