import type {
  AuthMethod,
  ContentBlock,
  PermissionOption,
  PlanEntry,
  StopReason,
  ToolCallContent,
  ToolCallLocation,
  ToolCallStatus,
  ToolKind,
  UsageUpdate,
} from "@agentclientprotocol/sdk";
import type { Checkout, CheckoutProgress, Verified } from "../checkouts.ts";
import type { GatewayError } from "../error.ts";
import type { QueuedPrompt } from "../sessions.ts";
import type { Usage as ModelUsage } from "../usage.ts";

/** All that a chat shows. It never changes, and the next one shares every turn and part that is the same. */
export interface ChatSnapshot {
  readonly connection: ConnectionState;
  /** Why the client is not connected, unless it was closed. */
  readonly error?: GatewayError;
  readonly sessionId?: string;
  readonly agent?: string;
  readonly cwd?: string;
  readonly checkout?: Checkout;
  /** Present while the session's checkout is being made. */
  readonly checkoutProgress?: CheckoutProgress;
  readonly title?: string;
  /** Oldest first. */
  readonly turns: readonly Turn[];
  /** There are turns before these: see `loadOlder`. */
  readonly hasOlder: boolean;
  /** This client's message, until its turn starts or it is queued. */
  readonly sending?: readonly ContentBlock[];
  /** The messages that wait for a turn, whoever sent them. Oldest first. */
  readonly queued: readonly Queued[];
  /** A message is being sent, or a turn runs, whoever started it. */
  readonly running: boolean;
  /** The requests that wait for this client's answer. */
  readonly permissions: readonly Permission[];
  /** Present while the agent wants `authenticate`. */
  readonly authMethods?: readonly AuthMethod[];
  readonly acceptsImages: boolean;
  readonly modes?: Choices;
  readonly models?: Choices;
  readonly usage?: Usage;
}

export type ConnectionState = "disconnected" | "connecting" | "connected" | "reconnecting";
export type Hidden = "user" | "assistant" | "turn";
/** Tokens in the context window, the window's size, and the session's cost. */
export type Usage = Pick<UsageUpdate, "used" | "size" | "cost">;

export interface Queued extends Readonly<QueuedPrompt> {
  /** This client sent it. */
  readonly isOwn: boolean;
}

export interface Turn {
  /** From 1. What an agent says before the first prompt is turn 0. */
  readonly number: number;
  readonly running: boolean;
  /** Milliseconds since 1970. */
  readonly startedAt?: number;
  readonly endedAt?: number;
  readonly hidden?: Hidden;
  /** Of the message that began it and those that steered it, where they had one. */
  readonly promptIds?: readonly string[];
  /** In the order in which they happened. Parts are never removed, so an index is a stable key. */
  readonly parts: readonly Part[];
  readonly stopReason?: StopReason;
  readonly error?: GatewayError;
  /** What its model calls used, once it has ended. */
  readonly usage?: ModelUsage;
  /** The agent had lost the conversation, and was given a transcript. */
  readonly contextRebuilt?: boolean;
}

export type Part =
  /** With `steered`, it joined the turn while that ran. */
  | { readonly type: "user"; readonly content: readonly ContentBlock[]; readonly steered?: true }
  | { readonly type: "text"; readonly text: string }
  | { readonly type: "thought"; readonly text: string }
  /** Anything from the agent that is not text, such as an image. */
  | { readonly type: "content"; readonly content: ContentBlock }
  | { readonly type: "tool"; readonly toolCall: ToolCall }
  | { readonly type: "plan"; readonly entries: readonly PlanEntry[] }
  | { readonly type: "event"; readonly tag: string; readonly data: unknown }
  /** A checkout's files were put back as they were before that turn or, with `redo`, before that undo. */
  | {
      readonly type: "undone";
      readonly turn: number;
      readonly redo: boolean;
      readonly clashes?: readonly string[];
    }
  | ({ readonly type: "verified" } & Readonly<Verified>)
  | { readonly type: "pushed"; readonly branch: string; readonly commit: string }
  | ({ readonly type: "decision" } & Decision);

export interface Decision {
  readonly toolCallId?: string;
  readonly title?: string;
  readonly kind?: string;
  readonly decision: "allow" | "deny" | "cancelled";
  readonly by: string;
  readonly rule: string;
  /** Where a person chose an option: whether it holds for this call, or for the rest of the session. */
  readonly answer?: "once" | "always";
}

/** A tool call with all its updates merged. */
export interface ToolCall {
  readonly id: string;
  /** The tool's own name, or else its kind. */
  readonly name: string;
  readonly title: string;
  readonly kind: ToolKind;
  readonly status: ToolCallStatus;
  /** A command's exit status, where the agent gives it. One that is not 0 makes `status` `failed`. */
  readonly exitCode?: number;
  readonly input?: unknown;
  readonly output?: unknown;
  /** The text blocks of `content`, joined. */
  readonly text: string;
  readonly diffs: readonly FileDiff[];
  readonly content: readonly ToolCallContent[];
  readonly locations: readonly ToolCallLocation[];
}

export interface FileDiff {
  readonly path: string;
  readonly isNew: boolean;
  readonly added: number;
  readonly removed: number;
  readonly hunks: readonly (readonly DiffLine[])[];
}

export interface DiffLine {
  readonly type: "context" | "added" | "removed";
  readonly text: string;
  /** Absent if it ends in a line feed alone. `none` is a last line with no newline. */
  readonly ending?: "crlf" | "none";
  readonly oldNumber?: number;
  readonly newNumber?: number;
}

export interface Permission {
  readonly id: string;
  readonly toolCall: ToolCall;
  readonly options: readonly PermissionOption[];
  /** Takes an option's `optionId`, or nothing to cancel. It does nothing once the request no longer waits. */
  respond(optionId?: string): void;
}

export interface Choices {
  readonly current: string;
  readonly available: readonly {
    readonly id: string;
    readonly name: string;
    readonly description?: string;
  }[];
}
