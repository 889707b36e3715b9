import { HOUR } from "../../client/durations.ts";
import { durationText } from "../../client/wording.ts";
import type { Config } from "../config/schema.ts";
import { Refusal } from "../rpc/errors.ts";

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

  /** The users whose own circuit is not closed. */
  get trippedUsers(): string[] {
    return [...this.byUser].filter(([, own]) => own.state !== "closed").map(([name]) => name);
  }

  /** The circuit that holds back all of the agent's users, of whom there are this many. */
  ofAll(users: number): Breaker {
    const tripped = this.trippedUsers.map((name) => this.of(name));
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

export type BreakerState = "closed" | "open" | "half-open";

/**
 * Stops starting an agent that keeps failing. Starts and crashes are counted apart, because a good
 * start says nothing about an agent that dies in every turn.
 */
export class Breaker {
  failedAt = 0;
  private readonly failedStarts = new Set<string | symbol>();
  private readonly crashes = new Set<string | symbol>();
  private lastFailure = "";
  /** Set while the circuit is not closed. */
  private retryAt?: number;

  constructor(
    private readonly agent: string,
    private readonly settings: () => Config["breaker"],
  ) {}

  get state(): BreakerState {
    if (this.retryAt === undefined) return "closed";
    return Date.now() < this.retryAt ? "open" : "half-open";
  }

  get retryAfterMs(): number {
    return Math.max(0, (this.retryAt ?? 0) - Date.now());
  }

  /** Call before starting a process. When half open, the caller is the one trial until the next reset. */
  admit(): void {
    if (this.state === "open") throw this.refusal();
    if (this.state === "half-open") this.retryAt = Date.now() + this.settings().reset;
  }

  /** It holds no stderr, which may be about another user's session. */
  refusal(): Refusal {
    const { retryAfterMs } = this;
    return new Refusal(
      "circuit_open",
      `The agent "${this.agent}" keeps failing (last time, ${this.lastFailure}). Try again in ` +
        `${durationText(Math.ceil(retryAfterMs / 1000) * 1000)}. The operator can see why with \`acp-gateway check\`.`,
      { agent: this.agent, retryAfterMs },
    );
  }

  started(): void {
    this.failedStarts.clear();
    this.retryAt = undefined;
  }

  finishedTurn(): void {
    this.crashes.clear();
  }

  /** Failures that name the same source count as one. */
  failed(phase: "start" | "run", summary: string, source: string | symbol = Symbol()): void {
    (phase === "start" ? this.failedStarts : this.crashes).add(source);
    this.failedAt = Date.now();
    this.lastFailure = summary;
    const { failures, reset } = this.settings();
    if (new Set([...this.failedStarts, ...this.crashes]).size >= failures) this.retryAt = Date.now() + reset;
  }
}
