import { constants } from "node:fs";
import { lstat, open, readlink, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import type { Erased } from "../../client/users.ts";
import { ignore } from "../async/waiting.ts";
import { removeLocked } from "../checkouts/home.ts";
import { OIDC_PREFIX } from "../config/access-schema.ts";
import { isLocalPath } from "../config/repository-schema.ts";
import type { Config } from "../config/schema.ts";
import { pinned } from "../environments/host.ts";
import { removeTree } from "../environments/run.ts";
import { isInside, locate, realPath } from "../files/real-path.ts";
import { gatewayPaths, workspaceOnTheWay } from "../launch/private-paths.ts";
import type { UserRows } from "../store/user-rows.ts";
import { homesOf, workspaceOf } from "../users/folder-name.ts";

const NOT_THEIR_WORKSPACE = "Their sessions worked here, but the config does not give them this folder now.";

type Folders = Pick<Erased, "removed" | "kept">;

/** Removes a user's homes and own workspace. `workedIn` has the folders of their sessions. */
export async function eraseFolders(
  config: Config,
  rows: UserRows,
  name: string,
  workedIn: string[],
): Promise<Folders> {
  const folders: Folders = { removed: [], kept: [] };
  const homes = homesOf(config.dataDir, name);
  await remove(homes, realEntry(homes), folders);

  const workspace = workspaceOf(name, settingOf(config, name));
  const [entry, real] = [realEntry(workspace), realOf(workspace)];
  const reason = whyNotTheirs(config, name, workspace, entry) ?? (await whoElseWorksIn(rows, entry, name));
  if (!reason) await remove(workspace, entry, folders);
  else if (locate(workspace)) folders.kept.push({ path: workspace, reason });

  const elsewhere = workedIn.filter((folder) => !isInside(real, folder) && locate(folder));
  const isOutermost = (folder: string) => !elsewhere.some((up) => up !== folder && isInside(up, folder));
  for (const folder of elsewhere.filter(isOutermost))
    folders.kept.push({ path: folder, reason: NOT_THEIR_WORKSPACE });
  return folders;
}

/** Someone who has left the config is taken to have had the workspace that users have by default. */
function settingOf({ auth, workspace }: Config, name: string): string {
  const entry = name.startsWith(OIDC_PREFIX) ? auth.oidc : auth.tokens.find((token) => token.name === name);
  return entry?.workspace ?? workspace;
}

/** `entry` is the workspace's path with the links above it resolved. */
function whyNotTheirs(config: Config, name: string, workspace: string, entry: string): string | undefined {
  const { tokens, oidc } = config.auth;
  const setting = settingOf(config, name);
  if (!setting.includes("{user}") && [config.workspace, oidc?.workspace].includes(setting))
    return "It is a shared workspace.";

  const others = tokens.filter((token) => token.name !== name).map((token) => token.name);
  const holds = (file: string) => isInside(entry, realOf(file));
  const sharer = others.find((other) => holds(workspaceOf(other, settingOf(config, other))));
  if (sharer) return `It is shared with ${sharer}.`;

  const defaults = [config.workspace, oidc?.workspace ?? []].flat().map((each) => workspaceOf("*", each));
  const repositories = Object.values(config.repositories).flatMap(({ url }) => (isLocalPath(url) ? url : []));
  const needed = [...defaults, ...gatewayPaths(config), ...repositories, homedir(), process.cwd()].find(
    holds,
  );
  if (needed) return `It holds ${needed}, which is not theirs.`;
  if (isInside(realOf(config.dataDir), entry) && !isInside(config.dataDir, setting))
    return "It lies among the gateway's own data.";

  const links = locate(path.dirname(workspace))?.links ?? [];
  const planted = links.find((link) => workspaceOnTheWay(config, path.dirname(link.path)));
  return planted && `The way to it leads through ${planted.path}, a link that an agent may have made.`;
}

async function whoElseWorksIn(rows: UserRows, folder: string, name: string): Promise<string | undefined> {
  const other = await rows.otherUserIn(folder, name);
  return other && `It is shared with ${other}, who has a session in it.`;
}

/** Of a link, only the link goes. `entry` is where `folder` led when it was checked. */
async function remove(folder: string, entry: string, { removed, kept }: Folders): Promise<void> {
  if (!(await lstat(entry).catch(ignore))) return;
  // Where workspaces are nested, another user's agent could swap a folder on the way for a link meanwhile.
  const above = path.dirname(entry);
  await using handle = await open(above, constants.O_RDONLY | constants.O_DIRECTORY);
  const parent = pinned(handle, above);
  if ((await realpath(parent)) !== above) throw new Error(`${above} was replaced by a link`);
  const target = path.join(parent, path.basename(entry));
  const link = await readlink(target).catch(ignore);
  await removeTree(target).catch(() => removeLocked(target));
  removed.push(folder);
  if (link !== undefined)
    kept.push({
      path: path.resolve(above, link),
      reason: `${folder} was a link to it, and none is followed.`,
    });
}

const realOf = (file: string) => realPath(file) ?? file;
const realEntry = (file: string) => path.join(realOf(path.dirname(file)), path.basename(file));
