import type { AgentConfig } from "../../config/agent-schema.ts";
import type { ModelKey } from "../../config/model-api-schema.ts";
import { matchesWildcard } from "../../config/wildcard.ts";
import { parseOrSkip } from "../../rpc/message.ts";
import { textOfFile } from "../homes/home.ts";
import { type ListenerAddress, modelUrlOf, standInKey } from "../placeholders.ts";
import { parseSettings, withValue } from "./settings.ts";

interface Handout {
  env: Record<string, string>;
  files: AgentConfig["home"]["files"];
}

/** What a worker is given, with stand-ins for the operator's model keys, and its listener as the base URL. */
export function withStandIns(given: Handout, listener?: ListenerAddress): Handout {
  if (!listener) return given;
  const env = { ...given.env, ...directToLoopback(given.env) };
  const files = { ...given.files };
  const url = modelUrlOf(listener);
  for (const [index, { entry, setting, isUnused, url: upstream }] of listener.modelRoutes.entries()) {
    if (!entry) continue;
    env[entry.variable] = standInKey(listener.key, index);
    if (isUnused) continue;
    Object.assign(env, entry.env);
    if (entry.urlVariable) env[entry.urlVariable] = url;
    if (entry.proxyVariable && standsFor(entry.proxyVariable, upstream, env))
      env[entry.proxyVariable.name] = url;
    if (!entry.settings || !setting) continue;
    const { file, overlay } = entry.settings;
    if (overlay) {
      const { [setting.path.join(".")]: _dotted, ...rest } = Object(parseOrSkip(env[overlay] ?? "{}"));
      env[overlay] = JSON.stringify(withValue(rest, setting.path, url));
    } else if (setting.url && files[file]) {
      // A user's workers share the file, so it cannot name the port of one. Without the key, the variable counts.
      files[file] = withValue(parseSettings(file, textOfFile(file, files[file])), setting.path);
    }
  }
  return { env, files };
}

/** The upstream is one of the hosts, or the operator's own proxy for them. */
function standsFor(
  { name, hosts }: NonNullable<ModelKey["proxyVariable"]>,
  upstream: URL,
  env: Handout["env"],
) {
  return Boolean(env[name]) || hosts.some((pattern) => matchesWildcard(pattern, upstream.hostname));
}

/** The operator's HTTP proxy cannot reach the listener, and must not learn its key. */
function directToLoopback(env: Record<string, string>): Record<string, string> {
  if (!Object.keys(env).some((name) => /^(https?|all)_proxy$/i.test(name))) return {};
  const add = (hosts = "") => (hosts === "*" ? hosts : [hosts, "127.0.0.1"].filter(Boolean).join(","));
  return { NO_PROXY: add(env.NO_PROXY ?? env.no_proxy), no_proxy: add(env.no_proxy ?? env.NO_PROXY) };
}
