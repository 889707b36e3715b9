import type { EventEmitter } from "node:events";
import type { AuditRecord } from "../audit.ts";
import type { Checkouts } from "../checkouts/checkouts.ts";
import type { CheckoutContext, CheckoutReport } from "../checkouts/context.ts";
import type { NetworkReport } from "../egress/host-gate.ts";
import type { ModelCallReport } from "../egress/model-proxy.ts";
import type { Gate } from "../policy/gate.ts";
import type { Outcome } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import type { RunRow } from "../store/tables/runs.ts";
import type { SessionRecord } from "../store/tables/sessions.ts";
import type { Tokens } from "../usage/tally.ts";
import type { WorkerContext } from "../workers/context.ts";
import type { Pools } from "../workers/pools.ts";
import type { Approval } from "./approvals.ts";
import type { Question } from "./questions.ts";
import type { Session } from "./session.ts";

/** What sessions need of the gateway. */
export interface SessionContext extends WorkerContext, CheckoutContext {
  readonly checkouts: Checkouts;
  readonly resources: WorkerContext["resources"] & CheckoutContext["resources"];
  readonly pools: Pools;
  readonly gate: Gate;
  readonly events: EventEmitter<GatewayEvents>;
  /** Present when several nodes share a PostgreSQL. */
  readonly cluster?: OtherNodes;
  /** Present when spans are exported. `meta` is the prompt's `_meta`, which may name the caller's span. */
  readonly telemetry?: { startTurn(session: SessionRecord, meta: Params): Spans };
  audit(record: AuditRecord): void;
}

export interface GatewayEvents {
  turn: [TurnReport];
  audit: [AuditRecord];
  network: [NetworkReport];
  checkout: [CheckoutReport];
  modelCall: [ModelCallReport];
  /** A pool may have room that it did not have. */
  freed: [];
  run: [RunReport];
  runEnded: [RunRow];
  /** The config, and with it the users, have been replaced. */
  reload: [];
  /** The stored tokens of this user, or of anyone, may have been revoked. */
  tokens: [owner?: string];
}

export interface TurnReport {
  agent: string;
  /** The stop reason, or the code of the error. */
  outcome: string;
  durationMs: number;
  /** Until the first text or thought, if there was any. */
  firstTokenMs?: number;
}

/** One agent's part of a run has first left the queue, or has ended. */
export type RunReport = { agent: string } & ({ waitedMs: number } | { outcome: string });

/** What a turn tells OpenTelemetry. */
export interface Spans {
  /** The session has its worker. Gives the prompt with a `_meta` by which the agent's own spans join the turn's. */
  handOver(prompt: Params): Params;
  waitForPerson(question: Params, answer: Promise<unknown>): void;
  /** Takes a tool call, or an update of one. */
  noteToolCall(update: Params): void;
  end(outcome: Outcome, tokens?: Tokens): void;
}

/** What to do about a turn that is running on the node that holds the session. */
export type IfRunning = "refuse" | "cancel";

export interface OtherNodes {
  announce(
    event:
      | { type: "cancel" | "deleted" | "prompts" | "viewers"; sessionId: string }
      | { type: "cancelRun"; id: string }
      | { type: "runs" },
  ): void;
  grew(sessionId: string, head: number): void;
  /** Claims a session that another node holds. Undefined if it is gone. */
  take(sessionId: string, ifRunning: IfRunning): Promise<SessionRecord | undefined>;
  readonly approvals: {
    publish(session: SessionRecord, question: Question, isUnattended: boolean): void;
    withdraw(id: string): void;
    relayUnattended(session: Session): Promise<void>;
    list(owner: string | null): Promise<Approval[]>;
    answer(sessionId: string, id: string, optionId: string | null, by: string): Promise<boolean>;
  };
}

/** For the gateway's own log. */
export function logFields({ owner, id, agent }: SessionRecord): object {
  return { user: owner, session: id, agent };
}
