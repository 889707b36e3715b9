import { mkdir } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import { findProgram } from "../files/programs.ts";
import type { Trust } from "../files/trust.ts";
import type { WorkerPlan } from "./confine.ts";
import { gitSettings } from "./git/settings.ts";
import { toolSettings } from "./tool-settings.ts";

export interface ToolsPlan extends WorkerPlan {
  /** For the settings that are written for this one worker. */
  folder: string;
  confined: boolean;
  trust: Trust;
  /** Whether the config lets the worker read this path. */
  isGranted(file: string): boolean;
}

/** What git, package managers and compilers need in order to work as they do outside a worker. */
export interface Tools {
  env: Record<string, string>;
  read: string[];
}

export async function toolsFor(plan: ToolsPlan): Promise<Tools> {
  await mkdir(plan.folder);
  const { user, confined, env } = plan;
  const git = await gitSettings(plan);
  if (user.lone && !confined) return git;
  const others = [rustup(plan), ...(user.lone ? [caches(plan), await toolSettings(plan)] : [])];
  return {
    // The agent's own `env` wins, but for git's config, which takes in the one that `env` names.
    env: Object.assign({}, ...others.map((tools) => tools.env), env, git.env),
    read: [git, ...others].flatMap((tools) => tools.read),
  };
}

/** Of a lone user's own home only the login is writable, and tools fail without a cache. */
function caches({ home, isGranted }: ToolsPlan): Tools {
  const cache = path.join(home, ".cache");
  const env: Tools["env"] = { XDG_CACHE_HOME: cache, npm_config_cache: path.join(cache, "npm") };
  if (!isGranted(path.join(homedir(), ".cargo"))) env.CARGO_HOME = path.join(cache, "cargo");
  return { env, read: [] };
}

/** The `cargo` on PATH is usually rustup, which looks for the real one under HOME. */
function rustup({ env }: ToolsPlan): Tools {
  if (!findProgram("rustup", env.PATH ?? "")) return { env: {}, read: [] };
  const toolchains = env.RUSTUP_HOME ?? (process.env.RUSTUP_HOME || path.join(homedir(), ".rustup"));
  return { env: { RUSTUP_HOME: toolchains }, read: [toolchains] };
}
