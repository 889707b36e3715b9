import path from "node:path";
import type { Config } from "../config/schema.ts";
import { ancestors } from "../files/programs.ts";
import { isInside, locate, realPath } from "../files/real-path.ts";
import { folderName } from "../users/folder-name.ts";

/** The gateway's own files. */
export function gatewayPaths({ dataDir, file, secretFiles = [] }: Config): string[] {
  return [dataDir, ...(file ? [file] : []), ...secretFiles];
}

/** The folders that hold every user's workspace. */
export function workspaceRoots(config: Config): string[] {
  return [...new Set(templates(config).map(rootOf))];
}

/** The first workspace that this path leads into. From there on, an agent decides where it leads. */
export function workspaceOnTheWay(config: Config, file: string): string | undefined {
  const steps = [file, ...(locate(file)?.links ?? []).map((link) => link.path), real(file)];
  return steps.map((step) => workspaceAround(config, step)).find((folder) => folder !== undefined);
}

/** The outermost folder around it that may be a workspace. */
function workspaceAround(config: Config, file: string): string | undefined {
  const found = templates(config).flatMap((template) => {
    const root = rootOf(template);
    const top = [root, real(root)].find((spelling) => isInside(spelling, file));
    const depth = namesBelow(root, template).length;
    return top ? path.join(real(root), ...namesBelow(top, file).slice(0, depth)) : [];
  });
  return found.sort((a, b) => a.length - b.length)[0];
}

/** Names a workspace that holds the gateway's config or data, if one does. */
export function findExposure(config: Config): string | undefined {
  for (const workspace of workspaces(config).filter((name) => !name.includes("{user}"))) {
    const exposed = gatewayPaths(config).find((file) => isInside(real(workspace), real(file)));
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

function rootOf(template: string): string {
  return [template, ...ancestors(template)].find((folder) => !folder.includes("{user}")) ?? "/";
}

const namesBelow = (folder: string, file: string) =>
  path.relative(folder, file).split(path.sep).filter(Boolean);
const real = (name: string) => realPath(name) ?? name;
