import { LRUCache } from "lru-cache";
import type { Task } from "../launch/task.ts";
import type { User } from "../users/user.ts";
import type { Need } from "./placement.ts";

export interface PreparedTask {
  user: User;
  task: Task;
  /** Its spare has failed, and would fail again until the config changes. */
  hasFailed?: boolean;
}

/** The checkouts that wait for a session, and the users who have no use for a spare without a checkout. */
export class TaskSpares {
  /** By folder. */
  readonly prepared = new Map<string, PreparedTask>();
  private readonly lastSessions = new LRUCache<string, { task?: number; ordinary?: number }>({ max: 10_000 });

  note({ user, session, task }: Need): void {
    if (task) this.prepared.delete(task.folder);
    if (!session) return;
    const last = this.lastSessions.get(user.name);
    this.lastSessions.set(user.name, { ...last, [task ? "task" : "ordinary"]: Date.now() });
  }

  /** Whether this user's sessions were all tasks, for this long before the latest one. */
  hasOnlyTasks({ name }: User, period: number): boolean {
    const { task, ordinary = Number.NEGATIVE_INFINITY } = this.lastSessions.get(name) ?? {};
    return task !== undefined && task - ordinary > period;
  }

  forget(name: string): void {
    this.lastSessions.delete(name);
    for (const [folder, { user }] of this.prepared) if (user.name === name) this.prepared.delete(folder);
  }
}
