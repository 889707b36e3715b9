import { lstatSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import { attempt } from "../async/slices.ts";
import { absolute } from "../config/resolve.ts";
import { findProgram } from "../files/programs.ts";
import { locate } from "../files/real-path.ts";
import { readSmallFile } from "../files/small-file.ts";
import type { Trust } from "../files/trust.ts";
import type { WorkerPlan } from "./confine.ts";
import { gitSettings } from "./git/settings.ts";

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

/** Of a lone user's own home only the login is writable, and tools fail without a cache. A task's home needs none of this. */
function caches({ home, task, isGranted }: ToolsPlan): Tools {
  if (task?.home) return { env: {}, read: [] };
  const cache = path.join(home, ".cache");
  const env: Tools["env"] = { XDG_CACHE_HOME: cache, npm_config_cache: path.join(cache, "npm") };
  if (!isGranted(path.join(homedir(), ".cargo"))) env.CARGO_HOME = path.join(cache, "cargo");
  return { env, read: [] };
}

/** The `cargo` on PATH is usually rustup, which looks for the real one under HOME. A `setup` may have put one there. */
function rustup({ env, task }: ToolsPlan): Tools {
  const home = task?.home;
  // A link there is the gateway's, to a lone user's own.
  const hasOwn = home && attempt(() => lstatSync(path.join(home, ".rustup")).isDirectory());
  if (hasOwn || !findProgram("rustup", env.PATH ?? "")) return { env: {}, read: [] };
  const toolchains = env.RUSTUP_HOME ?? (process.env.RUSTUP_HOME || path.join(homedir(), ".rustup"));
  return { env: { RUSTUP_HOME: toolchains }, read: [toolchains] };
}

const MAX_BYTES = 1024 * 1024;

/** Settings in a lone user's home, each with the variable by which its tool can be sent to a copy. */
const SETTINGS: { file: string; variable?: string }[] = [
  { file: ".npmrc", variable: "npm_config_userconfig" },
  { file: ".pip/pip.conf", variable: "PIP_CONFIG_FILE" },
  { file: ".config/pip/pip.conf", variable: "PIP_CONFIG_FILE" },
  { file: ".cargo/config.toml" },
  { file: ".tool-versions" },
];

const CREDENTIAL_KEY = /token|passw|secret|_auth|extraheader|^credential\.|(\bkey|apikey|pass)$/i;
const CERTIFICATES = /^(?:cafile|cert)\s*=\s*(~?\/.+)/gm;
const URL_LOGIN = /(?<=https?:\/\/)[^/@\s]+@/g;

/** Without their settings, a lone user's tools would quietly use the public registries in place of theirs. */
async function toolSettings({ folder, trust, isGranted }: ToolsPlan): Promise<Tools> {
  const tools: Tools = { env: {}, read: [] };
  for (const { file, variable } of SETTINGS) {
    const original = path.join(homedir(), file);
    const place = locate(original);
    if (!place || !trust.isFixed(place)) continue;
    const text = readSmallFile(place.path, MAX_BYTES)?.toString();
    if (text === undefined) continue;
    tools.read.push(...[...text.matchAll(CERTIFICATES)].map(([, name = ""]) => absolute(name.trim(), "/")));
    if (isGranted(original)) continue;
    const harmless = withoutCredentials(text);
    if (variable) {
      const copy = path.join(folder, path.basename(file));
      await writeFile(copy, harmless);
      tools.env[variable] = copy;
    } else if (harmless === text) {
      tools.read.push(original);
    }
  }
  return tools;
}

export function holdsCredential(key: string, value: string): boolean {
  return CREDENTIAL_KEY.test(key) || `${key} ${value}`.search(URL_LOGIN) >= 0;
}

function withoutCredentials(text: string): string {
  // A value such as ${NPM_TOKEN} holds nothing: the agent's config decides whether it is set.
  const setsCredential = (line: string) =>
    !/^[^=]*=\s*"?\$\{\w+\}"?\s*$/.test(line) &&
    [...line.matchAll(/([^\s=]+)\s*=/g)].some(([, key = ""]) => CREDENTIAL_KEY.test(key));
  const lines = text.replace(URL_LOGIN, "").split("\n");
  return lines.filter((line) => !setsCredential(line)).join("\n");
}
