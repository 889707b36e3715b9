import { homedir } from "node:os";
import path from "node:path";
import { clip } from "../audit.ts";
import { OWN_FOLDER } from "../config/agent-schema.ts";
import { DEFAULT_FILE } from "../config/load.ts";
import type { Config } from "../config/schema.ts";
import { isInside, realPath } from "../files/real-path.ts";
import { Refusal } from "../rpc/errors.ts";
import { managedHome } from "../users/folder-name.ts";
import { type PathMatcher, pathMatcher } from "./globs.ts";
import type { Actor } from "./policy.ts";
import { sensitiveMatcher, settingsMatcher } from "./sensitive.ts";

export type FileAccess = "read" | "write";

const MAX_PATHS = 1000;

const FAULTS = {
  "outside the workspace": "is outside",
  "unresolvable path": "cannot be resolved to a file in",
  "sensitive path": "is a sensitive path (policy.ordinaryPaths makes exceptions) in",
  "agent settings": "holds an agent's settings (policy.ordinaryPaths makes exceptions) in",
  "gateway files": "belongs to the gateway, although it is in",
};

export type PathFault = keyof typeof FAULTS;

/** `files` starts with the one that the kernel would open. */
type CheckedPath = { fault: PathFault } | { fault?: undefined; files: [string, ...string[]] };

/** The one check for every path that a client or an agent names. */
export class PathChecker {
  readonly #isSensitive: PathMatcher;
  readonly #isSettings: PathMatcher;
  /** By agent. */
  readonly #isReadable = new Map<string, PathMatcher>();

  constructor(private readonly config: Config) {
    this.#isSensitive = sensitiveMatcher(config.policy);
    this.#isSettings = settingsMatcher(config.policy);
    for (const [name, { home }] of config.agents) this.#isReadable.set(name, pathMatcher(home.readable));
  }

  check(place: { workspace: string; cwd: string }, named: string, access: FileAccess): CheckedPath {
    // Some agents expand a tilde themselves.
    if (named === "~" || named.startsWith("~/")) return { fault: "outside the workspace" };
    const absolute = path.isAbsolute(named) ? named : `${place.cwd}/${named}`;
    // Many programs drop `link/..` before they open a path, so that reading must be safe too.
    const tidied = path.resolve(absolute);
    const root = realPath(place.workspace);
    const file = realPath(absolute);
    const other = tidied === absolute ? file : realPath(tidied);
    if (!root || !file || !other) return { fault: "unresolvable path" };

    const files: [string, ...string[]] = file === other ? [file] : [file, other];
    if (!files.every((each) => isInside(root, each))) return { fault: "outside the workspace" };
    if (files.some((each) => this.#belongsToGateway(root, each))) return { fault: "gateway files" };

    // A link named `.env` is as sensitive as what it leads to.
    const spelledRoot = [root, place.workspace].find((folder) => isInside(folder, tidied));
    const matches = (matcher: PathMatcher) =>
      files.some((each) => matcher(root, each)) || (spelledRoot && matcher(spelledRoot, tidied));
    if (matches(this.#isSensitive)) return { fault: "sensitive path" };
    if (access === "write" && matches(this.#isSettings)) return { fault: "agent settings" };
    return { files };
  }

  /**
   * Gives the file that the kernel would open, if the agent's `home.readable` lets it read that outside the workspace.
   * The name itself does not count, since the agent can make links.
   */
  ownFile({ user, agent, lone }: Actor, named: string): string | undefined {
    // Programs differ over what `link/..` means.
    const file = path.resolve(named) === named ? realPath(named) : undefined;
    if (!file) return undefined;
    const managed = realPath(managedHome(this.config.dataDir, user, agent));
    // The mirror is not resolved, since the agent could have put a link in its place.
    const homes = [
      managed,
      ...(lone ? [realPath(homedir()), managed && path.join(managed, OWN_FOLDER)] : []),
    ];
    const isOwn = (home: string | undefined) =>
      home &&
      isInside(home, file) &&
      this.#isReadable.get(agent)?.(home, file) &&
      !this.#isSensitive(home, file);
    return homes.some(isOwn) ? file : undefined;
  }

  #belongsToGateway(root: string, file: string): boolean {
    // With no config, an agent could write the one that the next start reads.
    const { file: configFile = path.resolve(DEFAULT_FILE), dataDir } = this.config;
    return [configFile, dataDir].some((own) => {
      const real = realPath(own) ?? own;
      // Workspaces may be kept in the data folder.
      if (real !== root && isInside(real, root)) return false;
      return isInside(real.toLowerCase(), file.toLowerCase());
    });
  }
}

/** Checking blocks every session, so one message may ask for only so much of it. */
export function areTooMany(paths: string[]): boolean {
  return paths.length > MAX_PATHS || paths.reduce((sum, each) => sum + each.length, 0) > MAX_PATHS * 100;
}

/** It never says where a link leads, since that may be another user's business. */
export function pathDenied(workspace: string, named: string, fault: PathFault): Refusal {
  return new Refusal("path_denied", `${clip(named)} ${FAULTS[fault]} your workspace, ${workspace}.`, {
    workspace,
  });
}
