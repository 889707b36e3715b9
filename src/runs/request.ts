import { randomUUID } from "node:crypto";
import { type RunResult, wentWell } from "../../client/runs.ts";
import { checkRef, repositoryFor } from "../checkouts/repositories.ts";
import { isCallbackAllowed } from "../config/callbacks-schema.ts";
import type { Config } from "../config/schema.ts";
import { forgeOf } from "../forges/forges.ts";
import { Refusal } from "../rpc/errors.ts";
import type { Sessions } from "../sessions/sessions.ts";
import { titleFrom } from "../sessions/turns/title.ts";
import type { QueuedRun, RunQueueTable } from "../store/tables/run-queue.ts";
import type { RunRow } from "../store/tables/runs.ts";
import type { Shares } from "../users/shares.ts";
import type { User } from "../users/user.ts";
import type { Pools } from "../workers/pools.ts";
import { nameOfLine } from "./line.ts";
import { blocksOf } from "./prompts.ts";
import { blankResult, summaryOf } from "./results.ts";
import type { Task } from "./task.ts";

export interface RunRequest extends Omit<Task, "agent" | "keepsWorker"> {
  /** Default: the user's default agent. */
  agents?: string[];
  callbackUrl?: string;
}

/** A request, and what it comes to with the config and the session as they are now. */
export interface Plan {
  request: RunRequest & { agents: string[] };
  /** Its own, or its session's. */
  repository?: string;
}

interface PlanContext {
  readonly config: Config;
  readonly pools: Pools;
  readonly sessions: Sessions;
}

/** Throws if no agent could do it, so that a mistake does not use up a key. */
export async function planOf(context: PlanContext, user: User, request: RunRequest): Promise<Plan> {
  const { config } = context;
  const { callbackUrl, sessionId, push, pullRequest } = request;
  if (callbackUrl !== undefined && !isCallbackAllowed(config.callbacks, callbackUrl)) {
    throw new Refusal(
      "policy_denied",
      "This callbackUrl is not allowed. Ask the operator to add it to callbacks.urls.",
    );
  }
  const plan =
    sessionId === undefined
      ? inNewSessions(context, user, request)
      : await inSession(context, user, request, sessionId);
  const repository = plan.repository === undefined ? undefined : repositoryFor(config, user, plan.repository);
  if (repository && pullRequest) forgeOf(repository);
  if (!repository && (push || pullRequest))
    throw new Refusal(
      "invalid_params",
      `Only a checkout can be pushed. Name a repository, or leave out ${push ? "push" : "pullRequest"}.`,
    );
  return plan;
}

function inNewSessions({ pools }: PlanContext, user: User, request: RunRequest): Plan {
  const { repository, ref, agents = [pools.get(user, undefined).agent.name] } = request;
  if (ref !== undefined && repository === undefined)
    throw new Refusal("invalid_params", "A ref needs a repository. Name one.");
  if (ref !== undefined) checkRef("ref", ref);
  return { request: { ...request, agents }, repository };
}

async function inSession(
  { sessions }: PlanContext,
  user: User,
  request: RunRequest,
  id: string,
): Promise<Plan> {
  const { agents, cwd, repository, ref, model, whenBusy } = request;
  const clash = Object.entries({ agents, cwd, repository, ref }).find(([, value]) => value !== undefined);
  if (clash)
    throw new Refusal(
      "invalid_params",
      `A session keeps its agent and folder. Leave out ${clash[0]}, or sessionId.`,
    );
  if (whenBusy && model !== undefined)
    throw new Refusal(
      "invalid_params",
      "The model would change under the turn that runs. Leave out model, or whenBusy.",
    );
  const { agent, checkout } = (await sessions.open(user, id)).record;
  return { request: { ...request, agents: [agent] }, repository: checkout?.repository };
}

/** Undefined if it is no longer kept. */
export async function readRequest(
  table: RunQueueTable,
  shares: Shares,
  row: RunRow,
): Promise<Plan["request"] | undefined> {
  const text = await shares.of(row.owner).pacer.read(
    () => table.request(row.id),
    () => row.requestSize,
  );
  return text === undefined ? undefined : JSON.parse(text);
}

export function tasksOf({ agents, callbackUrl: _url, ...task }: Plan["request"]): Task[] {
  return agents.map((agent) => ({
    ...task,
    agent,
    keepsWorker: task.sessionId !== undefined && !task.round,
  }));
}

/** The request that tries a run again: with the agents that did not do well or, if all did, with all. */
export function retryOf(earlier: Plan["request"], results: RunResult[]): RunRequest {
  const { agents, callbackUrl: _url, traceContext: _trace, round, ...request } = earlier;
  if (round)
    throw new Refusal(
      "invalid_params",
      "This run answered a request on the forge. To try again, ask there again.",
    );
  if (request.sessionId !== undefined) return request;
  const failed = agents.filter((_agent, position) => !results[position] || !wentWell(results[position]));
  return { ...request, agents: failed.length > 0 ? failed : agents };
}

/** The row of a run that nobody waits for, and that has no key. */
export function queuedRunOf(config: Config, owner: string, { request, repository }: Plan): QueuedRun {
  const { agents, sessionId, callbackUrl } = request;
  const text = JSON.stringify(request);
  const known = [...new Set(agents)].filter((agent) => config.agents.has(agent));
  return {
    id: randomUUID(),
    owner,
    title: titleOf(request),
    createdAt: Date.now(),
    idempotencyKey: null,
    fingerprint: null,
    callbackUrl: callbackUrl ?? null,
    repository: repository ?? null,
    schedule: null,
    isDetached: 1,
    isPinned: false,
    line: nameOfLine({
      owner,
      agents: known.sort(),
      whenBusy: sessionId === undefined ? undefined : request.whenBusy,
    }),
    summaries: JSON.stringify(agents.map((agent) => summaryOf(blankResult(agent, sessionId)))),
    request: text,
    requestSize: Buffer.byteLength(text),
  };
}

/** A trigger's prompts all begin alike, so its run is named for the issue. */
function titleOf({ prompt, round }: RunRequest): string {
  const [text = ""] = blocksOf(prompt).flatMap((block) => (typeof block.text === "string" ? block.text : []));
  return titleFrom(round?.title ?? text) ?? "";
}
