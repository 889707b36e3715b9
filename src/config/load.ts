import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { errorFor, type KeyPath, type Problem } from "./error.ts";
import { type Override, overridesFrom } from "./overrides.ts";
import { applyPresets } from "./presets.ts";
import { crossCheck } from "./references.ts";
import { resolveConfig } from "./resolve.ts";
import type { Config, ConfigInput, Settings } from "./schema.ts";
import { isSection } from "./section.ts";
import { readSource, type Source } from "./source.ts";
import { validate } from "./validate.ts";
import { substitute } from "./variables.ts";

export type { ConfigInput };

export const DEFAULT_FILE = "gateway.yaml";

export interface LoadOptions {
  file?: string;
  host?: string;
  port?: number | string;
  env?: NodeJS.ProcessEnv;
}

/** Reads the config as the command does: flags, then `ACP_GATEWAY_*` variables, then the file. */
export function loadConfig({ file, host, port, env = process.env }: LoadOptions = {}): Config {
  const chosen = file || env.ACP_GATEWAY_CONFIG || (existsSync(DEFAULT_FILE) ? DEFAULT_FILE : undefined);
  const source = chosen ? readSource(chosen) : {};
  const settings = settingsFrom(source, env, overridesFrom({ host, port }, env));
  addLocalUser(settings, env.ACP_GATEWAY_TOKEN?.trim());
  if (!chosen) return resolveConfig(settings, process.cwd());
  return { ...resolveConfig(settings, dirname(chosen)), file: resolve(chosen) };
}

/** Makes a config from an object in the file's shape. Relative paths start at the current folder. */
export function configFrom(input: ConfigInput): Config {
  return resolveConfig(settingsFrom({ data: input }, process.env, new Map()), process.cwd());
}

function settingsFrom(
  source: Partial<Source>,
  env: NodeJS.ProcessEnv,
  overrides: Map<PropertyKey, Override>,
): Settings {
  const locate = (path: KeyPath) => overrides.get(path[0] ?? "")?.origin ?? source.locate?.(path);
  const written = source.data ?? {};
  if (!isSection(written)) {
    throw errorFor([{ path: [], message: "A config is keys and values, such as `port: 2468`." }], locate);
  }

  const problems: Problem[] = [];
  const data = new Map<PropertyKey, unknown>();
  for (const [key, value] of Object.entries(written)) {
    // As in Compose, a top-level `x-` key is a place to keep anchors.
    if (!key.startsWith("x-") && !overrides.has(key)) data.set(key, substitute(value, env, problems, [key]));
  }
  for (const [key, { value }] of overrides) data.set(key, value);
  data.set("agents", applyPresets(data.get("agents"), env, problems));

  const settings = validate(Object.fromEntries(data), problems);
  if (settings) problems.push(...crossCheck(settings));
  if (!settings || problems.length > 0) throw errorFor(problems, locate);
  return settings;
}

function addLocalUser({ auth }: Settings, token: string | undefined): void {
  // The client commands read the same variable, so a token that the file names keeps the file's rights.
  if (!token || auth.tokens.some((user) => user.token.trim() === token)) return;
  auth.tokens = [...auth.tokens, { name: "local", token, admin: true }];
}
