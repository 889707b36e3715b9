import { realpath, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import { absolute } from "../../config/resolve.ts";
import { CHECKOUTS_FOLDER } from "../../users/folder-name.ts";
import { modelUrlOf } from "../placeholders.ts";
import type { Tools, ToolsPlan } from "../tools.ts";
import { type Entry, formatEntries, lastValue, literalPattern, readEntries } from "./config-file.ts";
import { identityEntries, identityOf } from "./identity.ts";
import { originEntries } from "./origin.ts";
import { type OwnSettings, ownGitFolder, readOwnSettings } from "./own-settings.ts";

const NAMES_A_FILE =
  /^(core\.(excludesfile|attributesfile|hookspath)|commit\.template|init\.templatedir|gpg\.ssh\.allowedsignersfile)$/;
const NAMES_THE_AUTHOR = /^(user|author)\.(name|email|useconfigonly)$/;

const UNSIGNED = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"].map(
  (key): Entry => [key, "false"],
);

/** A repository's other worktrees are out of sight, and `git gc` would take them for deleted. */
const KEEP_WORKTREES: Entry = ["gc.worktreepruneexpire", "never"];

/** A volume's files may have another owner, and git would then refuse the workspace. */
const ANY_OWNER: Entry = ["safe.directory", "*"];

/** Writes a worker's global git config: its user's name, and the settings that it would have unconfined. */
export async function gitSettings(plan: ToolsPlan): Promise<Tools> {
  const { user, env, folder, confined } = plan;
  const sources = sourcesOf(plan);
  const own = user.lone ? await readOwnSettings(sources, folder, plan.trust) : included(sources);
  const system = user.lone ? await readEntries("/etc/gitconfig") : [];
  const isNamed = [...system, ...own.all].some(([key]) => NAMES_THE_AUTHOR.test(key));
  const forCheckouts = await checkoutEntries(plan);
  if (user.lone && !confined && isNamed && !user.git && forCheckouts.length === 0)
    return { env: {}, read: [] };

  const entries = [
    ...forCheckouts,
    ...(isNamed ? [] : identityEntries(identityOf(user))),
    ...(user.lone ? defaultFiles() : []),
    ...own.entries,
    ...identityEntries(user.git),
    ...(confined ? [KEEP_WORKTREES] : []),
    ...(confined || forCheckouts.length > 0 ? [ANY_OWNER] : []),
    ...(confined && user.lone && !env.SSH_AUTH_SOCK && !reachesKey(own, plan) ? UNSIGNED : []),
  ];
  const config = path.join(folder, "gitconfig");
  for (const [file, text] of [...own.copies, [config, formatEntries(entries)] as const]) {
    await writeFile(file, text);
  }
  const named = [...defaultFiles(), ...own.all].filter(([key]) => NAMES_A_FILE.test(key));
  const files = named.flatMap(([, value]) => (/^~?\//.test(value) ? absolute(value, "/") : []));
  return { env: { GIT_CONFIG_GLOBAL: config }, read: user.lone ? [...sources, ...files] : [] };
}

/** Includes the settings that hold only in a checkout. None for a worker that has no checkout. */
async function checkoutEntries({ user, env, folder, listener, repositories }: ToolsPlan): Promise<Entry[]> {
  if (!listener || repositories.length === 0) return [];
  const file = path.join(folder, "checkouts");
  const address = { url: modelUrlOf(listener), key: listener.key };
  await writeFile(file, formatEntries(originEntries(repositories, address, env.PATH ?? "")));
  const checkouts = path.join(await realpath(user.workspace), CHECKOUTS_FOLDER);
  return [[`includeif.gitdir:${literalPattern(checkouts)}/.path`, file]];
}

function sourcesOf({ user, env, usualHome }: ToolsPlan): string[] {
  const named = env.GIT_CONFIG_GLOBAL ?? (user.lone ? process.env.GIT_CONFIG_GLOBAL : undefined);
  if (named) return [path.resolve(named)];
  // In a task too, a lone user's settings are those of their real home.
  const home = user.lone ? usualHome : (env.HOME ?? usualHome);
  const shared = env.XDG_CONFIG_HOME ?? path.join(home, ".config");
  const folder = user.lone && home === homedir() ? ownGitFolder() : path.join(shared, "git");
  return [path.join(folder, "config"), path.join(home, ".gitconfig")];
}

/** A managed home is the agent's to write, so the gateway reads nothing in it. */
function included(files: string[]): OwnSettings {
  return { entries: files.map((file) => ["include.path", file]), all: [], copies: new Map() };
}

/** Git would find these by XDG_CONFIG_HOME, which a worker does not get. */
function defaultFiles(): Entry[] {
  return [
    ["core.excludesfile", path.join(ownGitFolder(), "ignore")],
    ["core.attributesfile", path.join(ownGitFolder(), "attributes")],
  ];
}

/** With signing on and no key in reach, every commit would fail. */
function reachesKey({ all }: OwnSettings, { env, isGranted }: ToolsPlan): boolean {
  const key = lastValue(all, "gpg.format") === "ssh" ? lastValue(all, "user.signingkey") : undefined;
  return isGranted(absolute(key?.replace(/\.pub$/, "") ?? env.GNUPGHOME ?? "~/.gnupg", "/"));
}
