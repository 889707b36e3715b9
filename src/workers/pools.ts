import { Refusal } from "../rpc/errors.ts";
import { mayUse, type User } from "../users/user.ts";
import type { WorkerContext } from "./context.ts";
import { Pool } from "./pool.ts";

/** Every agent's pool, kept in step with the config. */
export class Pools {
  private readonly byAgent = new Map<string, Pool>();
  private readonly removed = new Set<Pool>();

  constructor(private readonly context: WorkerContext) {
    this.reconfigure();
  }

  /** The pools that this user may use. */
  of(user: User): Pool[] {
    return this.all().filter(({ agent }) => mayUse(user, agent.name));
  }

  all(): Pool[] {
    return [...this.byAgent.values()];
  }

  /** With no name, the default agent, or the user's first if that one is not theirs. */
  get(user: User, name: string | undefined): Pool {
    const pools = this.of(user);
    const named = pools.find(({ agent }) => agent.name === (name ?? this.context.config.defaultAgent));
    const pool = named ?? (name === undefined ? pools[0] : undefined);
    if (pool) return pool;
    const agents = pools.map(({ agent }) => agent.name);
    const choice = agents.length > 0 ? `Choose one of: ${agents.join(", ")}.` : "Ask the operator for one.";
    const what = name === undefined ? "" : ` named ${JSON.stringify(name.slice(0, 100))}`;
    throw new Refusal("unknown_agent", `You have no agent${what}. ${choice}`, { agents });
  }

  reconfigure(): void {
    const { agents } = this.context.config;
    for (const [name, pool] of this.byAgent) {
      if (agents.has(name)) continue;
      pool.close(
        new Refusal("unknown_agent", `The operator has removed the agent "${name}". Choose another.`),
      );
      this.byAgent.delete(name);
      this.removed.add(pool);
    }
    for (const agent of agents.values()) {
      const pool = this.byAgent.get(agent.name);
      if (pool) pool.reconfigure(agent);
      else this.byAgent.set(agent.name, new Pool(agent, this.context));
    }
  }

  sweep(now: number): void {
    for (const pool of this.byAgent.values()) pool.sweep(now);
    for (const pool of this.removed) if (pool.workers.length === 0) this.removed.delete(pool);
  }

  /** Stops a user's workers, and keeps no spare or sign-in for them. */
  async dismiss(name: string, reason: Refusal): Promise<void> {
    await Promise.all([...this.byAgent.values(), ...this.removed].map((pool) => pool.dismiss(name, reason)));
  }

  /** Resolves when no worker runs in this checkout. */
  async stopTask(folder: string): Promise<void> {
    await Promise.all([...this.byAgent.values(), ...this.removed].map((pool) => pool.stopTask({ folder })));
  }

  async stop(reason: Refusal): Promise<void> {
    const pools = [...this.byAgent.values(), ...this.removed];
    const stopped = pools.flatMap((pool) => pool.workers).map((worker) => worker.stop(reason));
    for (const pool of pools) pool.close(reason);
    await Promise.all(stopped);
  }
}
