import { hash } from "node:crypto";
import path from "node:path";
import type { Config } from "../config/schema.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import { CHECKOUTS_FOLDER } from "../users/folder-name.ts";

type Data = Pick<Config, "dataDir">;

/** Among the checkpoints of a warm checkout, until a session takes it. */
export const SEAL_FOLDER = "seal";

/** The session's files. They lie in the workspace, which a spare worker can already write. */
export function checkoutFolder({ workspace, sessionId }: CheckoutRecord): string {
  return path.join(workspace, CHECKOUTS_FOLDER, sessionId);
}

/**
 * An empty file beside a checkout that no session has: one that is being made or removed. The database cannot say
 * that, since it may have been restored to a time before the session was stored.
 */
export function unwantedMarker(record: CheckoutRecord): string {
  return `${checkoutFolder(record)}.unwanted`;
}

/** The gateway's own git objects for a checkout. The checkout's `.git` is the agent's to use, spoil or delete. */
export function checkpointsFolder({ dataDir }: Data, { sessionId }: CheckoutRecord): string {
  return path.join(dataDir, "checkpoints", sessionId);
}

/** A repository that is given another URL gets another mirror. */
export function mirrorName({ name, url }: { name: string; url: string }): string {
  return `${name}-${hash("sha256", url).slice(0, 12)}.git`;
}

export function mirrorFolder({ dataDir }: Data, name: string): string {
  return path.join(dataDir, "mirrors", name);
}

/** For a mirror that is being cloned, and for objects on their way to a remote. */
export function draftsFolder(data: Data): string {
  return mirrorFolder(data, ".drafts");
}
