import { ACP } from "../../../client/methods.ts";
import { messageOf } from "../../rpc/errors.ts";
import type { SessionDetails, SessionRecord } from "../../store/tables/sessions.ts";
import type { Slot } from "../../workers/slot.ts";
import { logFields, type SessionContext } from "../context.ts";
import { profileOf } from "./setup.ts";

const MAX_RECORDS = 100;

/** The agent's ids for a session that has opened in this slot. Each fresh start leaves one more record in its home. */
export function agentRecordsAfter(details: SessionDetails, { sessionId = "", worker }: Slot): string[] {
  return worker.can("delete") ? [...new Set([...recordsOf(details), sessionId])].slice(-MAX_RECORDS) : [];
}

/** Has the agent delete its own records of a deleted session, if it can. Never rejects. */
export async function deleteAgentRecords(record: SessionRecord, context: SessionContext): Promise<void> {
  const { users, pools, logger, draining } = context;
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
    if (slot.worker.can("delete"))
      for (const sessionId of sessionIds) await slot.setUp(ACP.deleteSession, { sessionId }).catch(warn);
  } catch (error) {
    warn(error);
  }
}

function recordsOf({ agentRecords, agentSessionId }: SessionDetails): string[] {
  return agentRecords ?? (agentSessionId === undefined ? [] : [agentSessionId]);
}
