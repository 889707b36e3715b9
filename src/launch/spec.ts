import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { AgentConfig } from "../config/agent-schema.ts";
import { repositoriesOf } from "../config/repository-schema.ts";
import type { Config } from "../config/schema.ts";
import type { Backend } from "../environments/environment.ts";
import { isInside } from "../files/real-path.ts";
import type { User } from "../users/user.ts";
import { gatewayPaths, workspaceRoots } from "./private-paths.ts";
import { type Task, type TaskSpec, taskSpecOf, wantsLoopback } from "./task.ts";

type Policy = Config["policy"];

/**
 * All that a worker's environment is made from, as plain data. A launch sees no other part of the config, so a reload
 * replaces just the workers whose spec has changed.
 */
export interface LaunchSpec {
  backend: string;
  agent: AgentConfig;
  user: LaunchUser;
  dataDir: string;
  /** The gateway's own files, which it must not see. */
  hidden: string[];
  /** The folders that hold every user's workspace. It sees only its own there. */
  workspaceRoots: string[];
  masks: Pick<Policy, "sensitivePaths" | "ordinaryPaths">;
  /** Present where it has a loopback of its own. A tunnel that is open is not decided again, so it must end with its rules. */
  hosts?: Pick<Policy, "network" | "rules" | "mcpUrls">;
  /** The URLs that git in a checkout fetches through the listener. */
  repositories: string[];
  /** The one checkout that it serves. */
  task?: TaskSpec;
}

export type LaunchUser = Pick<User, "name" | "lone" | "workspace" | "git" | "profile">;

/** `isolated` is for a task that wants a loopback of its own where `backend` gives none. */
export interface Backends {
  backend: Backend;
  isolated?: Backend;
}

export function specOf(
  config: Config,
  { backend, isolated }: Backends,
  agent: AgentConfig,
  user: LaunchUser,
  checkout?: Task,
): LaunchSpec {
  const { name, lone, workspace, git, profile } = user;
  const { network, rules, mcpUrls, sensitivePaths, ordinaryPaths } = config.policy;
  const task = checkout && taskSpecOf(config, user, checkout);
  const isIsolated = backend.isolatesNetwork || (isolated && task && wantsLoopback(task));
  return {
    backend: backend.name,
    agent,
    user: { name, lone, workspace, git, profile },
    dataDir: config.dataDir,
    hidden: [...gatewayPaths(config), ...dotenvOf(config, workspace)],
    workspaceRoots: workspaceRoots(config),
    masks: { sensitivePaths, ordinaryPaths },
    hosts: isIsolated ? { network, mcpUrls, rules: rules.filter(({ host }) => host) } : undefined,
    repositories: task ? repositoriesOf(config, user).map(({ url }) => url) : [],
    task,
  };
}

/** What is hidden without need can stay so, which spares every worker when a user with a token file is removed. */
export function isOutdated(last: LaunchSpec, next: LaunchSpec): boolean {
  const { hidden, workspaceRoots } = last;
  const wasHidden = new Set([...hidden, ...workspaceRoots]);
  const hidesMore = [...next.hidden, ...next.workspaceRoots].some((file) => !wasHidden.has(file));
  return hidesMore || !isDeepStrictEqual(last, { ...next, hidden, workspaceRoots });
}

/** Where the gateway's variables are often kept. In the user's own workspace, the policy decides. */
function dotenvOf(config: Config, workspace: string): string[] {
  const folders = config.file ? [process.cwd(), path.dirname(config.file)] : [process.cwd()];
  return folders.filter((folder) => !isInside(workspace, folder)).map((folder) => path.join(folder, ".env"));
}
