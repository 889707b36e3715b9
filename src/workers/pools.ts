import { isDeepStrictEqual } from "node:util";
import type { AgentConfig } from "../config/agent-schema.ts";
import { Refusal } from "../rpc/errors.ts";
import type { Services } from "../services.ts";
import type { User } from "../users/user.ts";
import { Greetings } from "./greetings.ts";
import { enforceMemoryLimits } from "./memory-limit.ts";
import type { Need } from "./placement.ts";
import { Pool } from "./pool.ts";
import type { Caller, Seat } from "./seat.ts";
import { SignIns } from "./sign-ins.ts";

/** Every agent's pool, kept in step with the config. */
export class Pools {
  readonly greetings: Greetings;
  readonly signIns = new SignIns();
  private readonly byAgent = new Map<string, Pool>();
  private readonly removed = new Set<Pool>();
  private measuring?: Promise<void>;

  constructor(private readonly services: Services) {
    this.greetings = new Greetings(services);
    this.reconfigure();
  }

  /** The pools that this user may use. */
  of(user: User): Pool[] {
    return this.all().filter(({ agent }) => !user.agents || user.agents.includes(agent.name));
  }

  all(): Pool[] {
    return [...this.byAgent.values()];
  }

  /** With no name, the default agent, or the user's first if that one is not theirs. */
  get(user: User, name: string | undefined): Pool {
    const pools = this.of(user);
    const named = pools.find(({ agent }) => agent.name === (name ?? this.services.config.defaultAgent));
    const pool = named ?? (name === undefined ? pools[0] : undefined);
    if (pool) return pool;
    const agents = pools.map(({ agent }) => agent.name);
    const choice = agents.length > 0 ? `Choose one of: ${agents.join(", ")}.` : "Ask the operator for one.";
    const what = name === undefined ? "" : ` named ${JSON.stringify(name.slice(0, 100))}`;
    throw new Refusal("unknown_agent", `You have no agent${what}. ${choice}`, { agents });
  }

  /** A seat on a worker that is signed in as the user last asked. */
  async acquire(pool: Pool, need: Need, signal: AbortSignal, caller?: Caller): Promise<Seat> {
    const seat = await pool.acquire(need, signal);
    try {
      await this.signIns.apply(seat, caller);
      return seat;
    } catch (error) {
      seat.leave();
      throw error;
    }
  }

  /** `everything` retires all workers, as when the sandbox has changed. */
  reconfigure(everything = false): void {
    const { agents } = this.services.config;
    for (const [name, pool] of this.byAgent) {
      if (agents.has(name)) continue;
      pool.close(
        new Refusal("unknown_agent", `The operator has removed the agent "${name}". Choose another.`),
      );
      this.byAgent.delete(name);
      this.removed.add(pool);
    }
    for (const agent of agents.values()) {
      const pool = this.byAgent.get(agent.name) ?? this.add(agent);
      if (everything || !isDeepStrictEqual(pool.agent, agent)) pool.reconfigure(agent);
    }
  }

  sweep(now: number): void {
    for (const pool of this.byAgent.values()) pool.sweep(now);
    for (const pool of this.removed) if (pool.workers.length === 0) this.removed.delete(pool);
    this.measuring ??= enforceMemoryLimits(this.all().flatMap((pool) => pool.workers)).finally(() => {
      this.measuring = undefined;
    });
  }

  async stop(reason: Refusal): Promise<void> {
    const pools = [...this.byAgent.values(), ...this.removed];
    const stopped = pools.flatMap((pool) => pool.workers).map((worker) => worker.stop(reason));
    for (const pool of pools) pool.close(reason);
    await Promise.all(stopped);
  }

  private add(agent: AgentConfig): Pool {
    const pool = new Pool(agent, this.services, (...greeting) => this.greetings.remember(...greeting));
    this.byAgent.set(agent.name, pool);
    return pool;
  }
}
