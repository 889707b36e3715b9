import type { Config } from "../config/schema.ts";
import type { Task } from "../launch/task.ts";
import { mayUse, type User } from "../users/user.ts";
import type { OnStep } from "./progress.ts";
import type { BoundSession, ClientRequestRef } from "./slot.ts";
import type { Worker } from "./worker.ts";

/** What a request needs of a worker. */
export interface Need {
  user: User;
  /** The parameters of `initialize`, as JSON. */
  profile: string;
  /** Absent for a single call that opens no session. */
  session?: BoundSession;
  /** The parts of the session's set-up that must be equal among a worker's sessions, as JSON. */
  sharingKey?: string;
  /** The session's checkout. Its worker serves no other, and no session without one. */
  task?: Task;
  /** Use this worker even if it is full, as a fork must. */
  beside?: Worker;
  /** The worker is first signed in as the user last asked, on behalf of this request. */
  signInFor?: ClientRequestRef;
  onStep?: OnStep;
  /** It is for a run that has left the queue, which no person waits for in a chat. */
  isRun?: boolean;
}

/** The fullest serving worker with room, which lets the others empty and retire. */
export function workerWithRoom(workers: Worker[], need: Need): Worker | undefined {
  const { beside } = need;
  if (beside && suits(beside, need)) return beside;
  const hasRoom = (worker: Worker) =>
    !need.session ||
    (worker.sessionsLeft > 0 && worker.sessions.length < worker.agent.pool.sessionsPerProcess);
  return workers
    .filter((worker) => suits(worker, need) && hasRoom(worker))
    .sort((a, b) => b.slots.size - a.slots.size)[0];
}

/** Whether it cannot be given to another session now. */
export function isBusy({ slots }: Worker): boolean {
  return [...slots].some((slot) => slot.session?.idleSince === undefined);
}

/** Those for this task or, with none, those for sessions that have no checkout. */
export function sparesOf(workers: Worker[], user: User, task?: Task): Worker[] {
  return workers.filter(
    (worker) => worker.state.type === "spare" && isSameUser(worker.user, user) && isFor(worker, task),
  );
}

export function isFor({ spec }: Worker, task: Pick<Task, "folder"> | undefined): boolean {
  return spec.task?.folder === task?.folder;
}

/** In a full pool, the worker that is least missed: a task's spare, another spare, an empty one, then the longest idle. */
export function workerToStop(workers: Worker[]): Worker | undefined {
  return earliest(workers, (worker) => {
    if (worker.state.type === "stopping") return undefined;
    if (worker.state.type === "spare") return worker.spec.task ? 0 : 1;
    if (worker.slots.size === 0) return 2;
    const lastUse = Math.max(
      ...[...worker.slots].map((slot) => slot.session?.idleSince ?? Number.POSITIVE_INFINITY),
    );
    return Number.isFinite(lastUse) ? lastUse : undefined;
  });
}

/** The longest idle session whose slot, on a shared worker, would serve this need. */
export function sessionToEvict(workers: Worker[], need: Need): BoundSession | undefined {
  const shared = workers.filter((worker) => worker.sessionsLeft > 0 && suits(worker, need));
  return earliest(
    shared.flatMap((worker) => worker.sessions),
    (session) => session.idleSince,
  );
}

function suits(worker: Worker, need: Need): boolean {
  const { state, user, isRetired } = worker;
  if (state.type !== "serving" || isRetired || !isFor(worker, need.task)) return false;
  const mayShare = !need.session || state.sharingKey === undefined || state.sharingKey === need.sharingKey;
  return mayShare && state.profile === need.profile && isSameUser(user, need.user);
}

/** Home and sandbox are fixed at spawn, so a user whose folders have changed is another user. */
function isSameUser(a: User, b: User): boolean {
  return a.name === b.name && a.workspace === b.workspace && a.lone === b.lone;
}

function earliest<Item>(items: Item[], timeOf: (item: Item) => number | undefined): Item | undefined {
  let first: { item: Item; time: number } | undefined;
  for (const item of items) {
    const time = timeOf(item);
    if (time !== undefined && (!first || time < first.time)) first = { item, time };
  }
  return first?.item;
}

/** How many users may use this agent. With OIDC, nobody can tell. */
export function countUsers({ auth: { tokens, oidc } }: Config, agent: string): number {
  if (oidc && mayUse(oidc, agent)) return Number.POSITIVE_INFINITY;
  return Math.max(1, new Set(tokens.filter((each) => mayUse(each, agent)).map(({ name }) => name)).size);
}

export function workersOf(workers: Worker[], user: User): Worker[] {
  return workers.filter((worker) => worker.state.type === "serving" && worker.user.name === user.name);
}

/**
 * Keeps a shared pool's last worker for a user who has none at work. `swap`: the user may have another only
 * in place of an idle one, since a prompt puts an idle worker to work without asking the pool.
 * `promised` are the users ahead in the queue, for whom a worker is already being stopped.
 */
export function fairUseOf(
  user: User,
  workers: Worker[],
  maxProcesses: number,
  promised: User[] = [],
): "take" | "swap" | "wait" {
  const own = workersOf(workers, user);
  const coming = promised.filter(({ name }) => name === user.name).length;
  const isLast = workers.filter(isBusy).length + promised.length >= maxProcesses - 1;
  if (isLast && (coming > 0 || own.some(isBusy))) return "wait";
  return own.length + coming < Math.max(1, maxProcesses - 1) ? "take" : "swap";
}
