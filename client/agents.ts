/** An agent as `GET /v2/agents` lists it. Times are ISO dates. */
export interface Agent {
  name: string;
  default: boolean;
  version: string | null;
  lastStartedAt: string | null;
  lastFailure: { at: string; cause: string; fix: string; stderr?: string } | null;
  pool: Record<"processes" | "spares" | "busy" | "sessions" | "queued" | "maxProcesses", number>;
  breaker: { state: "closed" | "open" | "half-open"; retryAfterMs: number };
  /** Only for an admin: the users whose own breaker is not closed. */
  userBreakers?: UserBreaker[];
  firstTokenMs: { median: number; p95: number } | null;
}

export type UserBreaker = Agent["breaker"] & { user: string };
