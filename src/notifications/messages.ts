import { type Run, type RunResult, verdictOf } from "../../client/runs.ts";
import type { Balance } from "../../client/usage.ts";
import { timeText } from "../../client/wording.ts";
import type { EventType } from "../config/notification-schema.ts";

/* What each notification says. Its readers are not its user, so it has no prompt, reply, diff or output. */

export interface Message {
  type: EventType;
  /** The same for the same event, which is then sent once. */
  key: string;
  user: string;
  /** The console's page, as it follows `#/`. */
  page: string;
  data: object;
  /** For people. Only `details` may hold an agent's text. */
  headline: string;
  details: string[];
}

export interface WaitingApproval {
  id: string;
  sessionId: string;
  user: string;
  agent: string;
  repository?: string;
  /** The agent's name for the tool call. Absent in a hidden turn. */
  title?: string;
}

export function runDone(run: Run): Message {
  const { id, user, repository, schedule, createdAt, startedAt, endedAt } = run;
  const results = run.results.map(({ error, verify, ...result }) => {
    const { agent, sessionId, outcome, attempts, durationMs, usage, pushed, pullRequest, rejectedCount } =
      result;
    const facts = {
      agent,
      sessionId,
      outcome,
      attempts,
      durationMs,
      usage,
      pushed,
      pullRequest,
      rejectedCount,
    };
    return {
      ...facts,
      error: error && { code: error.code },
      verify: verify && { exitCode: verify.exitCode },
    };
  });
  // An agent can choose an error's code.
  const outcomes = [...new Set(run.results.map((result) => verdictOf({ ...result, error: undefined })))].join(
    ", ",
  );
  const whose = schedule === undefined ? `A run of ${user}` : `The schedule ${schedule}`;
  return {
    type: "run.done",
    key: id,
    user,
    page: `runs/${id}`,
    data: { id, user, state: "done", repository, schedule, createdAt, startedAt, endedAt, results },
    headline: `${whose}${inRepository(repository)}: ${outcomes}`,
    details: run.results.map(lineOf),
  };
}

export function approvalWaiting(approval: WaitingApproval): Message {
  const { id, user, agent, repository, title } = approval;
  return {
    type: "approval.waiting",
    key: id,
    user,
    page: "approvals",
    data: approval,
    headline: `${agent} waits for an approval from ${user}${inRepository(repository)}`,
    details: title ? [title] : [],
  };
}

export function budgetSpent(balance: Balance): Message {
  const { user, per, resetsAt, usd, tokens } = balance;
  const limit = usd?.left === 0 ? `$${usd.limit}` : `${tokens?.limit} tokens`;
  return {
    type: "budget.spent",
    // A budget that is raised, and spent again, is news again.
    key: JSON.stringify([user, resetsAt, limit]),
    user,
    page: "usage",
    data: balance,
    headline: `${user} has spent their budget of ${limit} a ${per}`,
    details: [`Their prompts and runs are refused until ${timeText(resetsAt)}.`],
  };
}

export function schedulePaused(schedule: string, user: string, failures: number, runIds: string[]): Message {
  return {
    type: "schedule.paused",
    key: String(runIds[0]),
    user,
    page: `runs?${new URLSearchParams({ schedule })}`,
    data: { schedule, user, failures },
    headline: `The schedule ${schedule} is paused after ${failures} failures in a row`,
    details: [`Mend the cause, and then run: acp-gateway schedules fire ${schedule}`],
  };
}

function lineOf(result: RunResult): string {
  const { agent, attempts = 1, pushed, pullRequest, usage } = result;
  const facts = [
    `${agent}: ${verdictOf(result)}`,
    attempts > 1 && `${attempts} attempts`,
    pushed && `pushed ${pushed.commit.slice(0, 8)} to ${pushed.branch}`,
    pullRequest?.url,
    typeof usage?.usd === "number" && `$${usage.usd.toFixed(2)}`,
  ];
  return facts.filter(Boolean).join(", ");
}

function inRepository(repository: string | undefined): string {
  return repository === undefined ? "" : ` in ${repository}`;
}
