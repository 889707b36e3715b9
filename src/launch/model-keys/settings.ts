import { homedir } from "node:os";
import { parse as parseJson } from "jsonc-parser";
import { parse as parseToml } from "smol-toml";
import { attempt } from "../../async/slices.ts";
import type { AgentConfig } from "../../config/agent-schema.ts";
import type { ModelKey } from "../../config/model-api-schema.ts";
import type { Config } from "../../config/schema.ts";
import { fieldsOf, isObject, type Params, parseOrSkip } from "../../rpc/message.ts";
import { holds, settingsIn } from "../homes/sign-in.ts";

type Settings = NonNullable<ModelKey["settings"]>;
type Env = Record<string, string>;

/** Where an agent's settings name its base URL, or would. */
export interface UrlSetting {
  path: string[];
  url?: string;
}

/**
 * A lone user's agent can write their settings, and so name the host that the key is sent to. It gains nothing
 * by that until the next start or reload, since each file is read once for each config.
 */
const ownFiles = new WeakMap<Config, Map<string, string>>();

/** The text of a settings file, as the agent will find it. */
export function settingsText(file: string, agent: AgentConfig, home: string, config: Config): string {
  if (home !== homedir()) return settingsIn(home, file, agent);
  const files = ownFiles.get(config) ?? new Map<string, string>();
  const text = files.get(file) ?? settingsIn(home, file, agent);
  ownFiles.set(config, files.set(file, text));
  return text;
}

/** The first of `urls` that has a value, or else the last. */
export function findUrlSetting({ file, urls, overlay }: Settings, text: string, env: Env): UrlSetting {
  const layers = [parseOrSkip(env[overlay ?? ""] ?? "{}"), parseSettings(file, text)];
  const read = (path: string[]) => layers.map((layer) => valueAt(layer, path)).find((v) => v !== undefined);
  const fill = (step: string) => step.replace(/^\{(\w+)\}$/, (_, name) => env[name] ?? String(read([name])));
  const places = urls.map(({ key, beside }): UrlSetting => {
    const path = key.split(".").map(fill);
    const sibling = (name: string) => String(read([...path.slice(0, -1), name]) ?? "");
    const url = !beside || beside.some((condition) => holds(condition, sibling)) ? read(path) : undefined;
    return { path, url: typeof url === "string" ? url : undefined };
  });
  return places.find(({ url }) => url) ?? (places.at(-1) as UrlSetting);
}

/** A copy of the settings with one value changed. Undefined removes it. */
export function withValue(settings: unknown, [step = "", ...rest]: string[], value?: string): Params {
  const { [step]: old, ...others } = fieldsOf(settings);
  const next = rest.length > 0 ? withValue(old, rest, value) : value;
  return next === undefined ? others : { ...others, [step]: next };
}

export function parseSettings(file: string, text: string): unknown {
  // If it is malformed, the agent says so, since it reads the same file.
  return attempt(() => (file.endsWith(".toml") ? parseToml(text) : parseJson(text))) ?? {};
}

/** Settings may also spell a path as one dotted key. */
function valueAt(settings: unknown, path: string[]): unknown {
  if (path.length === 0) return settings;
  if (!isObject(settings)) return undefined;
  return settings[path.join(".")] ?? valueAt(settings[path[0] ?? ""], path.slice(1));
}
