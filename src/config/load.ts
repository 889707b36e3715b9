import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { isObject } from "../rpc/message.ts";
import { crossCheck } from "./cross-check.ts";
import { errorFor, type KeyPath, type Problem } from "./error.ts";
import { applyPresets } from "./presets.ts";
import { absolute, resolveConfig } from "./resolve.ts";
import { type Config, type ConfigInput, configSchema, type Settings } from "./schema.ts";
import { readSource, type Source } from "./source.ts";
import { validate } from "./validate.ts";
import { type Files, substitute } from "./variables.ts";

export const DEFAULT_FILE = "gateway.yaml";

/** A top-level key set from outside the file. */
interface Override {
  value: string | number;
  /** The flag or variable, for error messages. */
  origin: string;
}

const VARIABLES = {
  host: "ACP_GATEWAY_HOST",
  port: "ACP_GATEWAY_PORT",
  dataDir: "ACP_GATEWAY_DATA_DIR",
  workspace: "ACP_GATEWAY_WORKSPACE",
  defaultAgent: "ACP_GATEWAY_DEFAULT_AGENT",
  sandbox: "ACP_GATEWAY_SANDBOX",
  database: "ACP_GATEWAY_DATABASE",
  nodeUrl: "ACP_GATEWAY_NODE_URL",
  logLevel: "ACP_GATEWAY_LOG_LEVEL",
};

export interface LoadOptions {
  file?: string;
  host?: string;
  port?: number | string;
  env?: NodeJS.ProcessEnv;
  /** The file's other keys are not read. */
  only?: (keyof Settings)[];
}

/** Reads the config as the command does: flags, then `ACP_GATEWAY_*` variables, then the file. */
export function loadConfig({ file, host, port, env = process.env, only }: LoadOptions = {}): Config {
  const chosen = file || env.ACP_GATEWAY_CONFIG || (existsSync(DEFAULT_FILE) ? DEFAULT_FILE : undefined);
  const source = chosen ? readSource(chosen) : {};
  const files: Files = { folder: chosen ? dirname(chosen) : process.cwd(), read: new Set() };
  const localToken = env.ACP_GATEWAY_TOKEN?.trim();
  const settings = settingsFrom(source, env, overridesFrom({ host, port }, env), files, { only, localToken });
  return { ...resolveConfig(settings, files), file: chosen && resolve(chosen) };
}

/** Where the data is kept. The rest is not read, so its variables and files need not be there. */
export function loadStorage(file?: string): Pick<Config, "dataDir" | "database"> {
  return loadConfig({ file, only: ["dataDir", "database"] });
}

/** Makes a config from an object in the file's shape. Relative paths start at the current folder. */
export function configFrom(input: ConfigInput): Config {
  const files: Files = { folder: process.cwd(), read: new Set() };
  return resolveConfig(settingsFrom({ data: input }, process.env, new Map(), files), files);
}

function settingsFrom(
  source: Partial<Source>,
  env: NodeJS.ProcessEnv,
  overrides: Map<PropertyKey, Override>,
  files: Files,
  { only, localToken }: { only?: string[]; localToken?: string } = {},
): Settings {
  const locate = (path: KeyPath) => overrides.get(path[0] ?? "")?.origin ?? source.locate?.(path);
  const written = source.data ?? {};
  if (!isObject(written)) {
    throw errorFor([{ path: [], message: "A config is keys and values, such as `port: 2468`." }], locate);
  }

  const problems: Problem[] = [];
  const data = new Map<PropertyKey, unknown>();
  for (const [key, value] of Object.entries(written)) {
    // An unknown key stays and is refused, since it may be a wanted one misspelt.
    if (only && !only.includes(key) && key in configSchema.shape) continue;
    // As in Compose, a top-level `x-` key is a place to keep anchors.
    if (!key.startsWith("x-") && !overrides.has(key))
      data.set(key, substitute(value, env, problems, [key], files));
  }
  for (const [key, { value }] of overrides) data.set(key, value);
  data.set("agents", applyPresets(data.get("agents"), env, problems));

  const settings = validate(Object.fromEntries(data), problems);
  if (settings) addLocalUser(settings, localToken);
  if (settings) problems.push(...crossCheck(settings));
  if (!settings || problems.length > 0) throw errorFor(problems, locate);
  return settings;
}

function addLocalUser({ auth }: Settings, token: string | undefined): void {
  // The client commands read the same variable, so a token that the file names keeps the file's rights.
  if (!token || auth.tokens.some((user) => user.token === token)) return;
  auth.tokens = [...auth.tokens, { name: "local", token, admin: true }];
}

/** Flags win over variables. An empty variable counts as unset, which is how Compose passes one on. */
function overridesFrom(
  flags: Record<string, string | number | undefined>,
  env: NodeJS.ProcessEnv,
): Map<PropertyKey, Override> {
  const overrides = new Map<PropertyKey, Override>();
  for (const [key, origin] of Object.entries(VARIABLES)) {
    const value = env[origin]?.trim();
    if (!value) continue;
    // These were not written in the file, so they do not start at its folder.
    const isPath = key === "dataDir" || key === "workspace";
    overrides.set(key, { origin, value: isPath ? absolute(value, process.cwd()) : value });
  }
  for (const [key, value] of Object.entries(flags)) {
    if (value !== undefined) overrides.set(key, { origin: `--${key}`, value });
  }
  return overrides;
}
