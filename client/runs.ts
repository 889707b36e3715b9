import type {
  Changes,
  Checkout,
  CheckoutProgress,
  CommandResult,
  PullRequestLink,
  Pushed,
  Verified,
} from "./checkouts.ts";
import type { Usage } from "./usage.ts";
import { fieldsOf } from "./wire.ts";

/* What `/v2/runs` gives. `acp-gateway run --json` prints the same results. */

export interface Run {
  id: string;
  user: string;
  /** The start of its prompt. It is absent once its request is no longer kept, and it cannot then be tried again. */
  title?: string;
  state: "running" | "done";
  /** The earliest of its results' phases. Absent once it is done. */
  phase?: RunPhase;
  repository?: string;
  /** The name of the schedule that started it. */
  schedule?: string;
  /** ISO times. `startedAt` is when it first left the queue. */
  createdAt: string;
  startedAt?: string;
  endedAt?: string;
  /** In the order of the agents that were asked for. */
  results: RunResult[];
  /** Present if the run has a `callbackUrl`. */
  callback?: "pending" | "delivered" | "failed";
}

export const RUN_PHASES = ["queued", "checkout", "turn", "verify", "push"] as const;
export type RunPhase = (typeof RUN_PHASES)[number];

/** What a list can be filtered by. `running` is between leaving the queue and the end. */
export const RUN_STATUSES = ["queued", "running", "done"] as const;

/** One phase of one attempt. */
export interface RunStep {
  phase: RunPhase;
  attempt?: number;
  /** An ISO time. */
  startedAt: string;
  /** Absent while it goes on, and if a restart cut it short. */
  durationMs?: number;
  /** That of `verify`. */
  exitCode?: number;
  /** That of a `verify` which went back to the agent. */
  output?: string;
}

export const RUN_OUTCOMES = [
  "succeeded",
  "no_changes",
  "verify_failed",
  "incomplete",
  "failed",
  "cancelled",
] as const;

/** One agent's part of a run. Until that has ended, it has a `phase`, `stopReason` is null and there is no `error` or `outcome`. */
export interface RunResult {
  agent: string;
  outcome?: (typeof RUN_OUTCOMES)[number];
  phase?: RunPhase;
  /** How many of the run's `attempts` it has begun. */
  attempts?: number;
  /** What it has done since it left the queue, in order. */
  steps?: RunStep[];
  /** How far its checkout is, in that phase. */
  progress?: Pick<CheckoutProgress, "step" | "text">;
  sessionId?: string;
  text: string;
  /** Something is left out, which the session has unless it was deleted. */
  truncated?: boolean;
  stopReason: string | null;
  durationMs: number;
  /** The tool calls that were not allowed. */
  rejected: Rejection[];
  /** How many there were, where `rejected` is left out. */
  rejectedCount?: number;
  /** A failed `setup` also gives its `exitCode` and `output`. */
  error?: { code: string; message: string; exitCode?: number; output?: string };
  /** Absent if no model call was counted. */
  usage?: Usage;
  checkout?: Checkout;
  changes?: Changes;
  verify?: Verified;
  pushed?: Pushed;
  pullRequest?: PullRequestLink;
}

/** An entry of `GET /v2/schedules`. */
export interface Schedule {
  name: string;
  cron: string;
  timezone: string;
  user: string;
  repositories: string[];
  /** `running`: the runs of its last firing have yet to end. */
  state: "waiting" | "running" | "paused";
  /** Firings in a row that have failed. */
  failures: number;
  /** ISO times. There is no next one while it is paused. */
  nextAt?: string;
  firedAt?: string;
}

export interface Rejection {
  title?: string;
  kind?: string;
  by: string;
  rule: string;
}

/** Sums up a result that is complete. */
export function outcomeOf({ error, stopReason, changes, verify }: RunResult): RunResult["outcome"] {
  if (!error && stopReason === "cancelled") return "cancelled";
  if (error || stopReason !== "end_turn") return "failed";
  if (changes?.refusal && changes.refusal.code !== "nothing_to_push") return "incomplete";
  if (changes?.files.length === 0) return "no_changes";
  return verify?.exitCode ? "verify_failed" : "succeeded";
}

/** A question changes no file, and is no failure for that. */
export function wentWell({ outcome, verify }: RunResult): boolean {
  return outcome === "succeeded" || (outcome === "no_changes" && !verify?.exitCode);
}

/** The outcome, and what a person must know that it does not say. A run that could do nothing also has `no_changes`. */
export function verdictOf({
  outcome,
  phase,
  error,
  verify,
  rejected,
  rejectedCount = rejected.length,
}: RunResult): string {
  const notes = [
    error?.code,
    verify?.exitCode && outcome !== "verify_failed" && "verify failed",
    rejectedCount > 0 && `${rejectedCount} rejected`,
  ].filter(Boolean);
  return `${outcome ?? phase}${notes.length > 0 ? ` (${notes.join(", ")})` : ""}`;
}

/** What a run's error takes from the `data` of `setup_failed`. An agent can send that code too, with any data. */
export function failedSetupIn(data: unknown): CommandResult | undefined {
  const { code, exitCode, output } = fieldsOf(data);
  const isWhole = code === "setup_failed" && typeof exitCode === "number" && typeof output === "string";
  return isWhole ? { exitCode, output } : undefined;
}
