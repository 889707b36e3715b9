import path from "node:path";
import { isInside } from "../files/real-path.ts";
import { homesOf } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";
import type { CheckoutPlace, ResourceContext } from "./context.ts";
import type { UserProgram } from "./program.ts";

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
