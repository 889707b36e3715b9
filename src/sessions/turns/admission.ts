import { sizeOf } from "../../rpc/limits.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { User } from "../../users/user.ts";
import type { SessionContext } from "../context.ts";
import { checkStorageQuota } from "../quotas.ts";
import type { Prompt } from "./turn.ts";
import { choiceOf } from "./turn-usage.ts";

/** Throws unless the user may use the session's agent, and has the storage and the budget for this prompt. */
export async function admitPrompt(
  { pools, store, meter }: Pick<SessionContext, "pools" | "store" | "meter">,
  user: User,
  record: SessionRecord,
  { prompt }: Prompt,
): Promise<void> {
  pools.get(user, record.agent);
  await checkStorageQuota(store.sessions, user, sizeOf(prompt));
  await meter.admitPrompt(choiceOf(record));
}
