import { type RepositoryConfig, repositoriesOf } from "../config/repository-schema.ts";
import type { Config } from "../config/schema.ts";

/** A checkout, as far as the programs that run in it need to know it. */
export interface Task {
  repository: string;
  folder: string;
  /** Present if it has a home of its own, which holds what `setup` has installed. */
  home?: string;
  /** The folder holds no clone, as for `acp-gateway check`. */
  isEmpty?: boolean;
}

/** With its repository's settings. `setupEnv` is not among them, so no worker can be given it. */
export type TaskSpec = Task & Pick<RepositoryConfig, "image" | "env" | "start" | "forward" | "limits">;

/** A user who may no longer use the repository keeps the files, and gets none of its variables or ports. */
export function taskSpecOf(
  config: Config,
  user: { name: string },
  { repository, folder, home, isEmpty }: Task,
): TaskSpec {
  const allowed = repositoriesOf(config, user).find(({ name }) => name === repository);
  const { image, env = {}, start, forward = {}, limits = {} } = allowed ?? {};
  // A script that does nothing still shows that the environment has a shell for it.
  const script = start?.trim() ? (isEmpty ? ":" : start) : undefined;
  return { repository, folder, home, isEmpty, image, env, start: script, forward, limits };
}

/** Whether two of its tasks would meet on a port, if they had one loopback. */
export function wantsLoopback({ start, forward }: Pick<TaskSpec, "start" | "forward">): boolean {
  return Boolean(start) || Object.keys(forward).length > 0;
}

/** The values to remove from whatever is printed in a checkout of this repository. */
export function secretsOfRepository({ repositories, envSecrets }: Config, name: string): string[] {
  return [...Object.values(repositories[name]?.setupEnv ?? {}), ...(envSecrets?.get(name) ?? [])];
}

/** Whether the repository, and not the agent, may be why a worker does not start. */
export function hasSettings({ image, env, start, forward, limits }: Omit<TaskSpec, keyof Task>): boolean {
  return Boolean(image ?? start) || [env, forward, limits].some((section) => Object.keys(section).length > 0);
}
