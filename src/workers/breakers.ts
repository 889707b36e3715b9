import { HOUR } from "../../client/durations.ts";
import type { Config } from "../config/schema.ts";
import { Breaker } from "./breaker.ts";

/** A user's failures are forgotten this long after their circuit would have let a trial through. */
const MEMORY = HOUR;

/**
 * One agent's circuits. Each user has their own, since a prompt or a home can be what kills the agent.
 * The common one counts each user once, so nobody can open it alone.
 */
export class Breakers {
  private readonly common: Breaker;
  private readonly byUser = new Map<string, Breaker>();

  constructor(
    private readonly agent: string,
    private readonly settings: () => Config["breaker"],
  ) {
    this.common = new Breaker(agent, () => ({ ...settings(), failures: Math.max(2, settings().failures) }));
  }

  /** The circuit that keeps this user waiting longest. */
  of(user: string): Breaker {
    const own = this.byUser.get(user);
    return own && own.state !== "closed" && own.retryAfterMs >= this.common.retryAfterMs ? own : this.common;
  }

  /** The circuit that holds back all of the agent's users, of whom there are this many. */
  ofAll(users: number): Breaker {
    const tripped = [...this.byUser]
      .filter(([, own]) => own.state !== "closed")
      .map(([name]) => this.of(name));
    const soonest = tripped.sort((a, b) => a.retryAfterMs - b.retryAfterMs)[0];
    return soonest && tripped.length >= users ? soonest : this.common;
  }

  /** A user whose own circuit is half open has a trial of their own, and leaves the common one to others. */
  admit(user: string): void {
    this.of(user).admit();
  }

  started(user: string): void {
    this.byUser.get(user)?.started();
    this.common.started();
  }

  finishedTurn(user: string): void {
    this.byUser.get(user)?.finishedTurn();
    this.common.finishedTurn();
  }

  failed(user: string, phase: "start" | "run", summary: string): void {
    const own = this.byUser.get(user) ?? new Breaker(this.agent, this.settings);
    this.byUser.set(user, own);
    if (own.state === "closed") this.common.failed(phase, summary, user);
    own.failed(phase, summary);
  }

  closeAll(): void {
    for (const breaker of [this.common, ...this.byUser.values()]) breaker.started();
  }

  sweep(now: number): void {
    const before = now - this.settings().reset - MEMORY;
    for (const [user, own] of this.byUser) if (own.failedAt < before) this.byUser.delete(user);
  }
}
