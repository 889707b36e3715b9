import { mkdir, readdir } from "node:fs/promises";
import path from "node:path";
import { type AgentConfig, OWN_FOLDER, type OwnHome } from "../../config/agent-schema.ts";
import { matchesWildcard } from "../../config/wildcard.ts";
import { removeTree } from "../../environments/run.ts";
import { locate, type Place } from "../../files/real-path.ts";
import { readSmallFile } from "../../files/small-file.ts";
import { trustOf } from "../../files/trust.ts";
import { logIfFault } from "../../rpc/errors.ts";
import { inOwnHome, reach, replaceFile, replaceLink } from "./home.ts";
import { shareLogin } from "./shared-login.ts";

const MAX_BYTES = 32 * 2 ** 20;

/**
 * Gives a lone user's confined agent a folder of its own that mirrors their settings. An agent must be able to write
 * beside its settings, and what it wrote among the real ones would run unconfined when the user next starts it.
 * The result ends the sharing of their login.
 */
export async function mirrorOwnHome(
  agent: AgentConfig,
  { settings, logins }: OwnHome,
  { home, workspace }: { home: string; workspace: string },
): Promise<() => Promise<void>> {
  const shared = agent.home.login.map(inOwnHome);
  const { isHonest } = trustOf({ own: [workspace, home], write: [...agent.sandbox.write, ...shared] });
  await mkdir(home, { recursive: true, mode: 0o700 });
  // A sandbox shows only what exists, and an agent may stop if its HOME is missing.
  const visible = [...shared, ...agent.home.loginReadOnly.map(inOwnHome)];
  for (const folder of visible.filter((name) => !path.extname(name)))
    await mkdir(folder, { recursive: true, mode: 0o700 }).catch(() => {});

  for (const entry of settings) {
    const pairs = typeof entry === "string" ? await expand(entry, home) : [entry];
    for (const { file, as } of pairs) {
      const place = locate(inOwnHome(file));
      // A link that an agent could have made might lead to the gateway's own files.
      const original = place && isHonest(place) ? place : undefined;
      await reach(home, [OWN_FOLDER, ...as.split("/")], (copy) => mirror(original, copy));
    }
  }
  const stops = await Promise.all(logins.map((login) => shareLogin(login, home, isHonest)));
  return async () => void (await Promise.all(stops.map((stop) => stop().catch(logIfFault))));
}

/** A file is copied, since agents rewrite theirs. A folder is linked, and the sandbox decides who may write there. */
async function mirror(original: Place | undefined, copy: string): Promise<void> {
  if (original?.isFolder) return replaceLink(copy, original.path);
  const content = original && readSmallFile(original.path, MAX_BYTES);
  return content ? replaceFile(copy, content) : removeTree(copy);
}

/** The names that a `*` in the last segment stands for. Those that only the mirror has are among them, to be removed. */
async function expand(pattern: string, home: string): Promise<{ file: string; as: string }[]> {
  if (!pattern.includes("*")) return [{ file: pattern, as: pattern }];
  const { dir, base } = path.parse(pattern);
  const folders = [inOwnHome(dir), path.join(home, OWN_FOLDER, dir)];
  const names = await Promise.all(folders.map((folder) => readdir(folder).catch(() => [])));
  return [...new Set(names.flat())]
    .filter((name) => !name.startsWith(".") && matchesWildcard(base, name))
    .map((name) => ({ file: path.join(dir, name), as: path.join(dir, name) }));
}
