import { homedir } from "node:os";
import path from "node:path";
import { OWN_FOLDER } from "../config/agent-schema.ts";
import type { Config } from "../config/schema.ts";
import { isInside, realPath } from "../files/real-path.ts";
import { managedHome } from "../users/folder-name.ts";
import { type PathMatcher, pathMatcher } from "./globs.ts";
import type { Actor } from "./policy.ts";
import { sensitiveMatcher } from "./sensitive.ts";

/** The files outside the workspace that an agent may read: those that its `home.readable` names. */
export class OwnFiles {
  readonly #isReadable: Map<string, PathMatcher>;
  readonly #isSensitive: PathMatcher;

  constructor(private readonly config: Config) {
    this.#isReadable = new Map(
      [...config.agents].map(([name, { home }]) => [name, pathMatcher(home.readable)]),
    );
    this.#isSensitive = sensitiveMatcher(config.policy);
  }

  /** Gives the file that the kernel would open. That is what must match, since the agent can make links. */
  find({ user, agent, lone }: Actor, named: string): string | undefined {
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
}
