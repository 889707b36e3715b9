/** An agent as `GET /v2/agents` lists it. Times are ISO dates. */
export interface Agent {
  name: string;
  default: boolean;
  version: string | null;
  lastStartedAt: string | null;
  lastFailure: { at: string; cause: string; fix: string; stderr?: string } | null;
  pool: Record<"processes" | "spares" | "busy" | "sessions" | "queued" | "maxProcesses", number>;
  breaker: { state: "closed" | "open" | "half-open"; retryAfterMs: number };
  firstTokenMs: { median: number; p95: number } | null;
}
