import path from "node:path";
import type { Config } from "../config/schema.ts";
import { folderName } from "../users/folder-name.ts";
import { ancestors, holds, locate } from "./locate.ts";

/** The gateway's own files. */
export function gatewayPaths(config: Config): string[] {
  return config.file ? [config.dataDir, config.file] : [config.dataDir];
}

/** The folders that hold every user's workspace. */
export function workspaceRoots(config: Config): string[] {
  const roots = templates(config).map(
    (template) => [template, ...ancestors(template)].find((folder) => !folder.includes("{user}")) ?? "/",
  );
  return [...new Set(roots)];
}

/** Names a workspace that holds the gateway's config or data, if one does. */
export function findExposure(config: Config): string | undefined {
  for (const workspace of workspaces(config).filter((name) => !name.includes("{user}"))) {
    const exposed = gatewayPaths(config).find((file) => holds(real(workspace), real(file)));
    if (exposed) return `The workspace ${workspace} holds ${exposed}`;
  }
  return undefined;
}

function templates({ auth, workspace }: Config): string[] {
  const users = [...auth.tokens, ...(auth.oidc ? [auth.oidc] : [])];
  return users.length > 0 ? users.map((user) => user.workspace ?? workspace) : [workspace];
}

/** Where users' names are not known in advance, `{user}` is left in. */
function workspaces({ auth, workspace }: Config): string[] {
  const named = auth.tokens.map((token) =>
    (token.workspace ?? workspace).replaceAll("{user}", folderName(token.name)),
  );
  if (auth.oidc) return [...named, auth.oidc.workspace ?? workspace];
  return named.length > 0 ? named : [workspace];
}

/** The real path, also of what is yet to be made. */
function real(name: string): string {
  return locate(name)?.path ?? path.join(real(path.dirname(name)), path.basename(name));
}
