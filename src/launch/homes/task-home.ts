import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import path from "node:path";
import { ignore } from "../../async/waiting.ts";
import type { AgentConfig } from "../../config/agent-schema.ts";
import { removeTree } from "../../environments/run.ts";
import { isInside } from "../../files/real-path.ts";
import { reach, replaceLink } from "./home.ts";

interface UsualHome {
  /** The HOME that the agent has outside a task. */
  folder: string;
  /** It is a person's own, such as a lone user's, and not one that the gateway manages. */
  isReal: boolean;
  /** What the config and the user's tools let the agent reach. Those inside the folder are linked. */
  granted: string[];
}

/**
 * Links the agent's login, settings and sessions into a task's home, so that it finds them as in its usual one. It can
 * write in both, so no step follows a link.
 */
export async function linkUsualHome(
  home: string,
  { name: agent, home: paths }: AgentConfig,
  usual: UsualHome,
): Promise<void> {
  const logins = [...paths.login, ...paths.loginReadOnly];
  const granted = usual.granted
    .filter((file) => file !== usual.folder && isInside(usual.folder, file) && existsSync(file))
    .map((file) => path.relative(usual.folder, file));
  const saved = paths.readable.map(fixedPartOf).filter(Boolean);
  const ownLogins = typeof paths.own === "object" ? paths.own.logins.map(({ file }) => file) : [];
  // The gateway writes no settings into a real home.
  const managed = usual.isReal ? [] : [...Object.keys(paths.files), ...ownLogins, ...saved];
  const guessed = usual.isReal || logins.length > 0 ? [] : namedAfter(agent, usual.folder);
  const linked = outermost([...logins, ...managed, ...granted, ...guessed]);

  // What it could grant itself rights with. Behind a link, that is done to the usual home.
  for (const name of paths.remove)
    if (!linked.some((link) => isInside(link, name))) await reach(home, name.split("/"), removeTree);
  for (const name of linked) {
    const isFolder = !path.extname(name) && [...logins, ...saved].includes(name) && !(name in paths.files);
    const target = path.join(usual.folder, name);
    // A link that leads nowhere can be written through as a file, if its parent exists, and never as a folder.
    const make = async (file: string) =>
      void (isFolder && (await mkdir(file, { recursive: true, mode: 0o700 })));
    await (usual.isReal ? make(target) : reach(usual.folder, name.split("/"), make)).catch(ignore);
    await reach(home, name.split("/"), (link) => replaceLink(link, target));
  }
}

/** For an agent with no `home.login`: the customary places for a program's own files, as far as it has used them. */
function namedAfter(agent: string, usualHome: string): string[] {
  const places = [
    `.${agent}`,
    `.${agent}.json`,
    `.config/${agent}`,
    `.local/share/${agent}`,
    `.local/state/${agent}`,
  ];
  return places.filter((name) => existsSync(path.join(usualHome, name)));
}

/** The variables that send the downloads of a `setup` to caches in this folder. Nothing installed refers to them. */
export function downloadCaches(folder: string, { checkout, temp }: { checkout: string; temp: string }) {
  const cache = (tool: string) => path.join(folder, ".cache", tool);
  return {
    npm_config_cache: cache("npm"),
    // They would lie in the cache, and hold its command lines.
    npm_config_logs_dir: path.join(temp, "npm-logs"),
    PIP_CACHE_DIR: cache("pip"),
    UV_CACHE_DIR: cache("uv"),
    // With hard links, an edit in one task would change the cache.
    UV_LINK_MODE: "copy",
    // From version 2 on, Yarn runs packages straight from its cache.
    ...(!existsSync(path.join(checkout, ".yarnrc.yml")) && { YARN_CACHE_FOLDER: cache("yarn") }),
  };
}

/** `.agent/logs` for `.agent/logs/**`. */
function fixedPartOf(glob: string): string {
  const segments = glob.split("/");
  const end = segments.findIndex((segment) => /[*?[{(]/.test(segment));
  return segments.slice(0, end < 0 ? undefined : end).join("/");
}

function outermost(names: string[]): string[] {
  return [...new Set(names)].filter(
    (name) => !names.some((other) => other !== name && isInside(other, name)),
  );
}
