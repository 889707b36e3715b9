import path from "node:path";
import type { OpenFile, Usage } from "../environments/environment.ts";
import { isInside } from "../files/real-path.ts";
import { homesOf } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";
import { bytesOf, filesChangedIn } from "./changed-files.ts";
import type { DiskLevel } from "./disk-levels.ts";
import { sum, type UserProgram } from "./program.ts";
import type { CheckoutPlace, ResourceContext } from "./resources.ts";

export interface Suspect {
  usages: Usage[];
  own: string[];
  shared: string[];
  /** The size of the logs that have grown, if they are on this disk. */
  logBytes: number;
}

/**
 * How much of a disk a user has taken since a time, counted until it is `enough`. A new file in the user's own
 * folders counts in full. Of other changed files nobody knows who added how much, so together they count for no
 * more than the user's processes have written.
 */
export async function takenSince(
  { usages, own, shared, logBytes }: Suspect,
  { device, unit }: DiskLevel,
  { since, enough, signal }: { since: number; enough: number; signal: AbortSignal },
): Promise<number> {
  const written = sum(await Promise.all(usages.map((usage) => usage.bytesWritten())));
  const counted = new Map<number, { amount: number; isCertain: boolean }>();
  const sums = { certain: 0, possible: unit === "bytes" ? logBytes : 0 };
  const taken = () => sums.certain + (unit === "bytes" ? Math.min(sums.possible, written) : 0);
  const count = (file: OpenFile, isOwn: boolean) => {
    const isNew = file.birthtimeMs >= since;
    // Where the file system dates no births, a file that has changed is most likely new.
    const isCertain = isOwn && (isNew || (unit === "files" && file.birthtimeMs === 0));
    const amount = unit === "bytes" ? bytesOf(file) : 1;
    const earlier = counted.get(file.ino);
    if (earlier && (earlier.isCertain || !isCertain)) return;
    sums.possible -= earlier?.amount ?? 0;
    sums[isCertain ? "certain" : "possible"] += amount;
    counted.set(file.ino, { amount, isCertain });
  };

  // What fills a disk is usually still open. This finds it at once, however large the folders are.
  for (const usage of unit === "bytes" ? usages : [])
    for (const file of await usage.openFiles())
      if (file.dev === device && file.ctimeMs >= since) count(file, file.nlink === 0);

  for (const onlyNew of unit === "bytes" && written >= enough ? [true, false] : [true]) {
    for (const folders of [own, shared]) {
      if (taken() >= enough) return taken();
      for await (const file of filesChangedIn(folders, { since, device, onlyNew, signal })) {
        count(file, folders === own);
        if (taken() >= enough) break;
      }
    }
  }
  return taken();
}

/** The folders where only this user writes, and a workspace that others write too. */
export function foldersOf(
  context: Pick<ResourceContext, "config" | "users">,
  user: User,
  programs: UserProgram[],
  checkouts: CheckoutPlace[],
): { own: string[]; shared: string[] } {
  const apart = [
    homesOf(context.config.dataDir, user.name),
    ...programs.flatMap(({ temp }) => temp ?? []),
    ...checkouts.map(({ checkpoints }) => checkpoints),
  ];
  return sharesWorkspace(context, user)
    ? { own: [...apart, ...checkouts.map(({ folder }) => folder)], shared: [user.workspace] }
    : { own: [...apart, user.workspace], shared: [] };
}

function sharesWorkspace({ config, users }: Pick<ResourceContext, "config" | "users">, user: User): boolean {
  const { tokens, oidc } = config.auth;
  const others = tokens.flatMap(({ name }) => (name !== user.name && users.peek(name)?.workspace) || []);
  // With `{user}` still in it, this lies inside no single user's own folder.
  if (oidc) others.push(path.resolve(oidc.workspace ?? config.workspace));
  return others.some((workspace) => isInside(user.workspace, workspace));
}
