import { homedir } from "node:os";
import type { AgentConfig } from "../../config/agent-schema.ts";
import { type ModelFormat, type ModelKey, modelKeyOf } from "../../config/model-api-schema.ts";
import type { Config } from "../../config/schema.ts";
import { managedHome } from "../../users/folder-name.ts";
import type { User } from "../../users/user.ts";
import { holds } from "../homes/sign-in.ts";
import { fillPlaceholders } from "../placeholders.ts";
import { variablesOf } from "../variables.ts";
import { findUrlSetting, settingsText, type UrlSetting } from "./settings.ts";

/** One of the operator's keys that is kept out of a worker, and the one upstream that it is for. */
export interface ModelRoute {
  format: ModelFormat;
  url: URL;
  key: string;
  /** How the agent is told to call the gateway. Absent where the config does that with placeholders. */
  entry?: ModelKey;
  setting?: UrlSetting;
  /** The agent has a login of its own. It gets a stand-in all the same, but keeps its base URL. */
  isUnused?: boolean;
}

/** The model calls that the gateway makes for this user's workers of an agent. */
export function modelRoutesOf(template: AgentConfig, user: User, config: Config): ModelRoute[] {
  const { modelApi, modelKeys } = template;
  if (modelApi === "off" || (!modelApi && modelKeys.length === 0)) return [];
  const managed = managedHome(config.dataDir, user.name, template.name);
  const agent = fillPlaceholders(template, user, managed);
  const env = variablesOf(agent);
  const home = user.lone ? homedir() : managed;
  const read = (file: string) => settingsText(file, agent, home, config);
  const settingOf = ({ settings }: Partial<ModelKey> = {}) =>
    settings && findUrlSetting(settings, read(settings.file), env);

  if (modelApi) {
    const entry = modelKeyOf(agent);
    return [{ ...modelApi, url: new URL(modelApi.url), entry, setting: settingOf(entry) }];
  }
  const given = modelKeys.filter(
    ({ variable, when }) => env[variable]?.trim() && (!when || holds(when, (name) => env[name])),
  );
  return given.flatMap((entry) => {
    const { variable, format, urlVariable = "", settings, unless } = entry;
    if (given.find((other) => other.variable === variable) !== entry) return [];
    const setting = settingOf(entry);
    // Such an agent would go on to the address in a file that is not the gateway's to change.
    if (setting?.url && user.lone && !settings?.overlay) return [];
    const url = setting?.url
      ? baseUrl(setting.url, `${setting.path.join(".")} in ${settings?.file}`)
      : baseUrl(env[urlVariable] || entry.url, urlVariable);
    const isUnused = unless && new RegExp(unless.matches, "m").test(read(unless.file));
    return { format, url, key: env[variable]?.trim() ?? "", entry, setting, isUnused };
  });
}

function baseUrl(text: string, source: string): URL {
  if (/^\s*https?:\/\//i.test(text) && URL.canParse(text)) return new URL(text);
  throw new Error(`${source} is not a base URL. Write a whole one, such as https://llm.example.com.`);
}
