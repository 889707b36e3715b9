import { sizeText } from "../../client/wording.ts";
import { Refusal } from "../rpc/errors.ts";
import type { SessionTable } from "../store/tables/sessions.ts";
import type { User } from "../users/user.ts";

/** Check a session once it has been stored, so that requests which race cannot all pass. */
export async function checkSessionQuota(
  sessions: SessionTable,
  user: User,
  adding: number,
  unstored = 0,
): Promise<void> {
  if (
    user.maxSessions !== undefined &&
    (await sessions.usage(user.name)).sessions + unstored > user.maxSessions
  ) {
    throw exceeded(`You may keep ${user.maxSessions} sessions.`, "maxSessions");
  }
  await checkStorageQuota(sessions, user, adding);
}

export async function checkStorageQuota(sessions: SessionTable, user: User, adding = 0): Promise<void> {
  if (user.maxStorage !== undefined && (await sessions.usage(user.name)).bytes + adding >= user.maxStorage) {
    throw exceeded(`Your sessions fill your ${sizeText(user.maxStorage)}.`, "maxStorage");
  }
}

function exceeded(cause: string, quota: string): Refusal {
  return new Refusal("quota_exceeded", `${cause} Delete some, or ask the operator to raise ${quota}.`, {
    quota,
  });
}
