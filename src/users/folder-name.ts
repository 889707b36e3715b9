import { createHash } from "node:crypto";
import path from "node:path";

/** The folder in a workspace that holds its checkouts. */
export const CHECKOUTS_FOLDER = ".checkouts";

// Lower case only, because some file systems would give `Ops` and `ops` the same folder.
const PLAIN = /^[a-z0-9][a-z0-9_-]{0,63}$/;

/** A user's name as one safe path segment. A plain name stays as it is; no two names share a segment. */
export function folderName(userName: string): string {
  if (PLAIN.test(userName)) return userName;
  const readable =
    userName
      .toLowerCase()
      .match(/[a-z0-9]+/g)
      ?.join("-")
      .slice(0, 32) ?? "user";
  // UTF-16 keeps lone surrogates apart, and no plain name has a dot.
  const digest = createHash("sha256").update(userName, "utf16le").digest("hex").slice(0, 32);
  return `${readable}.${digest}`;
}

/** The home that the gateway keeps for one user and agent. */
export function managedHome(dataDir: string, user: string, agent: string): string {
  return path.join(homesOf(dataDir, user), folderName(agent));
}

/** The home of a checkout whose repository has a `setup`. No agent's name starts with `_`. */
export function taskHome(dataDir: string, owner: string, sessionId: string): string {
  return path.join(homesOf(dataDir, owner), "_tasks", sessionId);
}

/** The folder that holds one user's homes. */
export function homesOf(dataDir: string, user: string): string {
  return path.join(dataDir, "homes", folderName(user));
}

/** The folder that a `workspace` setting gives a user. */
export function workspaceOf(user: string, setting: string): string {
  return path.resolve(setting.replaceAll("{user}", folderName(user)));
}
