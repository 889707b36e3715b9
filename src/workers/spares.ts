import { LRUCache } from "lru-cache";
import type { Task } from "../launch/task.ts";
import { mayUse, type User } from "../users/user.ts";
import type { WorkerContext } from "./context.ts";
import type { Need } from "./placement.ts";

/** Someone who has use for a spare. Without `mayStart`, they keep those that they have and get no new one. */
interface Demand {
  user: User;
  task?: Task;
  mayStart: boolean;
}

interface PreparedTask {
  user: User;
  task: Task;
  /** Its spare has failed, and would fail again until the config changes. */
  hasFailed?: boolean;
}

/** Decides for whom one agent's pool keeps spares: its recent users, and the checkouts that wait for a session. */
export class Spares {
  /** When each user last needed a worker. */
  private readonly recentUsers = new Map<string, number>();
  private readonly failures = new Map<string, number>();
  /** By folder. */
  private readonly prepared = new Map<string, PreparedTask>();
  private readonly lastSessions = new LRUCache<string, { task?: number; ordinary?: number }>({ max: 10_000 });

  constructor(
    private readonly agent: string,
    private readonly context: Pick<WorkerContext, "config" | "users">,
  ) {}

  /** With the users as the config has them now: a reload may have moved or removed one. */
  demands(): Demand[] {
    const { users, config } = this.context;
    const recent = [...this.recentUsers.keys()].flatMap((name) => users.peek(name) ?? []);
    const ordinary = (users.lone ? [users.lone] : recent).map((user) => {
      const hasFailed = (this.failures.get(user.name) ?? 0) >= config.breaker.failures;
      return { user, mayStart: !hasFailed && !this.hasOnlyTasks(user) };
    });
    const tasks = [...this.prepared.values()].flatMap(({ user: { name }, task, hasFailed }) => {
      const user = users.peek(name);
      return user ? { user, task, mayStart: !hasFailed } : [];
    });
    return [...ordinary, ...tasks].filter(({ user }) => mayUse(user, this.agent));
  }

  expect({ name }: User): void {
    this.recentUsers.set(name, Date.now());
  }

  note({ user, session, task }: Need): void {
    if (task) this.withdraw(task);
    if (!session) return;
    const last = this.lastSessions.get(user.name);
    this.lastSessions.set(user.name, { ...last, [task ? "task" : "ordinary"]: Date.now() });
  }

  /** Gives a function that says whether the checkout still waits. */
  prepare(user: User, task: Task): () => boolean {
    const entry = { user, task };
    this.prepared.set(task.folder, entry);
    return () => this.prepared.get(task.folder) === entry;
  }

  isPrepared(task?: Task): boolean {
    return task !== undefined && this.prepared.has(task.folder);
  }

  withdraw({ folder }: Pick<Task, "folder">): void {
    this.prepared.delete(folder);
  }

  started(name: string): void {
    this.failures.delete(name);
  }

  failed(name: string, task?: Task): void {
    const prepared = task && this.prepared.get(task.folder);
    if (prepared) prepared.hasFailed = true;
    else this.failures.set(name, (this.failures.get(name) ?? 0) + 1);
  }

  /** After a reload. `affectsAll`: it has changed what every worker starts with. */
  tryAgain(affectsAll: boolean): void {
    for (const prepared of this.prepared.values()) prepared.hasFailed = false;
    if (affectsAll) this.failures.clear();
  }

  sweep(now: number): void {
    const { users, config } = this.context;
    for (const [name, at] of this.recentUsers) {
      if (now - at <= config.timeouts.idle) continue;
      this.recentUsers.delete(name);
      if (!users.lone) this.failures.delete(name);
    }
  }

  forget(name: string): void {
    this.recentUsers.delete(name);
    this.lastSessions.delete(name);
    for (const [folder, { user }] of this.prepared) if (user.name === name) this.prepared.delete(folder);
  }

  /** Whether this user's sessions were all tasks, for `timeouts.idle` before the latest one. */
  private hasOnlyTasks({ name }: User): boolean {
    const { task, ordinary = Number.NEGATIVE_INFINITY } = this.lastSessions.get(name) ?? {};
    return task !== undefined && task - ordinary > this.context.config.timeouts.idle;
  }
}
