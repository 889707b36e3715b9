import { OIDC_PREFIX } from "../../config/access-schema.ts";
import { folderName } from "../../users/folder-name.ts";
import type { User } from "../../users/user.ts";
import type { Entry } from "./config-file.ts";

/** Whom a user's commits name. What the config leaves out comes from the issuer, or else from the user's own name. */
export function identityOf(user: Pick<User, "name" | "git" | "profile">): { name: string; email: string } {
  const login = user.name.startsWith(OIDC_PREFIX) ? user.name.slice(OIDC_PREFIX.length) : user.name;
  const mailbox = /^([^\s@<>]+)@[^\s@<>]+$/.exec(login)?.[1];
  return {
    name: user.git?.name ?? user.profile?.displayName ?? mailbox ?? login,
    // Nobody can own a domain under .invalid, so no host credits these commits to a stranger.
    email:
      user.git?.email ??
      user.profile?.email ??
      (mailbox ? login : `${folderName(login)}@acp-gateway.invalid`),
  };
}

export function identityEntries(identity: User["git"] = {}): Entry[] {
  return Object.entries(identity).flatMap(([key, value]): Entry[] => (value ? [[`user.${key}`, value]] : []));
}
