import { ACP } from "../../../client/methods.ts";
import { messageOf } from "../../rpc/errors.ts";
import type { SessionDetails, SessionRecord } from "../../store/tables/sessions.ts";
import { logFields, type SessionContext } from "../context.ts";
import { profileOf } from "./setup.ts";

const MAX_RECORDS = 100;

type Fields = Pick<SessionDetails, "memory" | "agentSessionId" | "agentRecords" | "prefaced">;

/**
 * What the agent's own session knows of the conversation. Nothing else changes these fields.
 *
 *   empty, lost ── prompted ──► whole ── restoreFailed, or opened afresh ──► lost
 */
export class AgentMemory {
  constructor(
    private readonly record: { details: Fields },
    private readonly save: (change: Partial<Fields>) => void,
  ) {}

  /** The next prompt must bring a transcript. */
  get isLost(): boolean {
    return this.record.details.memory === "lost";
  }

  /** The agent's id for a session of its own that is worth restoring. */
  get restorableId(): string | undefined {
    const { memory, agentSessionId } = this.record.details;
    return memory === "whole" ? agentSessionId : undefined;
  }

  /** The agent has named a session. Each fresh start leaves one more record in its home. */
  named(sessionId: string, canDelete: boolean): void {
    const all = new Set([...recordsOf(this.record.details), sessionId]);
    this.save({ agentRecords: canDelete ? [...all].slice(-MAX_RECORDS) : [] });
  }

  /** That session is ready for prompts. Unless it has the conversation, it needs the instructions again too. */
  opened(agentSessionId: string, isRestored: boolean): void {
    const { memory: last, prefaced } = this.record.details;
    const memory = last === "whole" && !isRestored ? "lost" : last;
    this.save({ agentSessionId, memory, prefaced: memory === "whole" ? prefaced : undefined });
  }

  /** The restore itself may be what kills or hangs the agent, so the next try is a fresh session. */
  restoreFailed(): void {
    this.save({ memory: "lost" });
  }

  /** Call it before the prompt is sent. The result undoes it, if the prompt is not sent after all. */
  prompted(): () => void {
    const { memory } = this.record.details;
    if (memory !== "whole") this.save({ memory: "whole" });
    return () => this.save({ memory });
  }

  instructed(digest: string): void {
    this.save({ prefaced: digest });
  }
}

/** What a new session starts with. An agent forks only within its folder, so a copy of a checkout needs a transcript. */
export function firstMemory(source?: SessionRecord): Fields {
  if (!source) return { memory: "empty" };
  const { memory, prefaced } = source.details;
  return { memory: source.checkout ? (source.turns > 0 ? "lost" : "empty") : memory, prefaced };
}

/** Has the agent delete its own records of a deleted session, if it can. Never rejects. */
export async function deleteAgentRecords(
  record: SessionRecord,
  { users, pools, logger, draining }: Pick<SessionContext, "users" | "pools" | "logger" | "draining">,
): Promise<void> {
  const user = users.find(record.owner);
  const sessionIds = recordsOf(record.details);
  // A fork at a cursor may have a conversation, though its log has no turn.
  const isEmpty = record.turns === 0 && record.details.memory === "empty";
  if (!user || isEmpty || sessionIds.length === 0 || draining) return;
  const warn = (error: unknown) =>
    logger.warn(
      { ...logFields(record), reason: messageOf(error).slice(0, 200) },
      "the agent did not delete its record of a session",
    );
  try {
    const pool = pools.get(user, record.agent);
    // With the usual profile, the worker can go on to serve the user's next session.
    const profile = pool.usualProfiles.of(user.name) ?? profileOf({}, pool.agent);
    using slot = await pool.acquire({ user, profile }, new AbortController().signal);
    await pool.signIns.apply(slot);
    if (slot.can("delete"))
      for (const sessionId of sessionIds) await slot.setUp(ACP.deleteSession, { sessionId }).catch(warn);
  } catch (error) {
    warn(error);
  }
}

function recordsOf({ agentRecords, agentSessionId }: Fields): string[] {
  return agentRecords ?? (agentSessionId === undefined ? [] : [agentSessionId]);
}
