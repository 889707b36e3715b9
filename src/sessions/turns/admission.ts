import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { User } from "../../users/user.ts";
import type { SessionContext } from "../context.ts";
import { checkStorageQuota } from "../quotas.ts";
import { choiceOf } from "./turn-usage.ts";

/** Throws unless the user may use the session's agent, and has the storage and the budget for a prompt of this size. */
export async function admitPrompt(
  { pools, store, meter }: Pick<SessionContext, "pools" | "store" | "meter">,
  user: User,
  record: SessionRecord,
  bytes: number,
): Promise<void> {
  pools.get(user, record.agent);
  await checkStorageQuota(store.sessions, user, bytes);
  await meter.admitPrompt(choiceOf(record));
}
