import type { Changes, Checkout } from "./checkouts.ts";
import type { Params } from "./wire.ts";

/** A session as `GET /v2/sessions` lists it. Times are ISO dates. */
export interface Session {
  id: string;
  user: string;
  agent: string;
  cwd: string;
  title: string | null;
  state: "idle" | "running" | "interrupted";
  turns: number;
  bytes: number;
  createdAt: string;
  updatedAt: string;
  checkout?: Checkout;
  /** This and `copiedTurns` are not in the list, only where one session is read. */
  pullRequest?: Changes["pullRequest"];
  /** In a copy, how many of the first turns are its source's. */
  copiedTurns?: number;
}

/** A permission request as `GET /v2/approvals` lists it. Its call and options are as the agent sent them. */
export interface Approval {
  id: string;
  sessionId: string;
  user: string;
  agent: string;
  askedAt: string;
  toolCall: Params;
  options: Params[];
}

/** A folder as `GET /v2/sessions/:id/files/*` gives it. */
export interface Listing {
  entries: { name: string; type: "file" | "folder" | "link"; size: number }[];
  truncated?: boolean;
}

/** What becomes of a prompt that finds its session at work. `steer` is `queue` where the agent cannot be steered. */
export const WHEN_BUSY = ["queue", "steer"] as const;
export type WhenBusy = (typeof WHEN_BUSY)[number];

/** A prompt that waits for its turn. */
export interface QueuedPrompt {
  promptId: string;
  /** Its beginning. Empty if it is hidden. */
  text: string;
  /** Milliseconds since 1970. */
  queuedAt: number;
}
