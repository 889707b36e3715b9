import { Refusal } from "../rpc/errors.ts";
import type { SessionTable } from "../store/sessions.ts";
import type { User } from "../users/user.ts";

/** For a session that has just been stored, so that requests which race cannot all pass. */
export async function checkSessionQuota(sessions: SessionTable, user: User): Promise<void> {
  if (user.maxSessions !== undefined && (await sessions.usage(user.name)).sessions > user.maxSessions) {
    throw exceeded(`You may keep ${user.maxSessions} sessions.`, "maxSessions");
  }
  await checkStorageQuota(sessions, user);
}

export async function checkStorageQuota(sessions: SessionTable, user: User): Promise<void> {
  if (user.maxStorage !== undefined && (await sessions.usage(user.name)).bytes >= user.maxStorage) {
    throw exceeded(`Your sessions fill your ${user.maxStorage} bytes.`, "maxStorage");
  }
}

function exceeded(cause: string, quota: string): Refusal {
  return new Refusal("quota_exceeded", `${cause} Delete some, or ask the operator to raise ${quota}.`, {
    quota,
  });
}
