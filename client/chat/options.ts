import type { StopReason } from "@agentclientprotocol/sdk";
import type { Checkout } from "../checkouts.ts";
import type { WhenBusy } from "../sessions.ts";
import type { Timeouts } from "../waiting.ts";
import type { Params } from "../wire.ts";
import type { Hidden, Turn } from "./snapshot.ts";

export interface ChatOptions extends Timeouts {
  /** The gateway's address, such as `http://127.0.0.1:2468`. */
  url: string;
  token?: string;
  agent?: string;
  /** A new session's folder. The default, `/`, is the user's workspace. */
  cwd?: string;
  /** A new session works in a private checkout of this repository. A relative `cwd` is then inside it. */
  repository?: string;
  /** The branch, tag or commit to check out. Default: the remote's default branch. */
  ref?: string;
  /** Joins this session, and makes none. */
  sessionId?: string;
  /** Makes the session at the first message, and not in `connect`. */
  lazy?: boolean;
  /** How many of a joined session's last turns to load. All by default. */
  replay?: { limit?: number };
  /** Replaces the runtime's own, or that of the package `ws` in Node 20. */
  WebSocket?: new (
    url: string,
    protocols: string[],
  ) => object;
}

export interface SendOptions {
  hidden?: Hidden;
  whenBusy?: WhenBusy;
  /** Names the message. If the session has one by this name, the call waits for that one's turn, and sends nothing. */
  promptId?: string;
}

export interface Reply {
  stopReason: StopReason;
  /** What the agent said, without its thoughts. */
  text: string;
  /** Absent if the message was cancelled before it was sent, or withdrawn from the queue. */
  turn?: Turn;
}

export interface SessionSummary {
  sessionId: string;
  agent: string;
  cwd: string;
  checkout?: Checkout;
  title?: string;
  state: "idle" | "running" | "interrupted";
  turns: number;
  /** An ISO date. */
  updatedAt: string;
}

export interface ReplayQuery {
  sessionId: string;
  token?: string;
  /** A turn's number. Without it, the page is the last one. */
  before?: number;
  limit?: number;
}

/** A page of history, oldest turn first. */
export interface Replay {
  turns: { turn: number; messages: { method: string; params: Params }[] }[];
  /** Asks for the next older page. Absent on the oldest. */
  before?: number;
}
