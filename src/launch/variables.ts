import type { AgentConfig } from "../config/agent-schema.ts";
import { modelKeyOf } from "../config/model-api-schema.ts";
import { signInVariables } from "./homes/sign-in.ts";

/** Variables that name files which every program needs for TLS. */
export const CERTIFICATES = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"];
const PROXIES = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
/** An image has its own users and locales, and no way to a proxy. PATH only finds the agent, on the gateway's machine. */
const INHERITED_IN_IMAGE = ["PATH", "TZ", ...CERTIFICATES];
const INHERITED = [...INHERITED_IN_IMAGE, "USER", "LANG", "LC_ALL", ...PROXIES];

export const SECRET_NAME = /key|token|secret|passw|credential|auth|cookie/i;
const URL_PASSWORD = /:\/\/[^/:@\s]*:([^/@\s]+)@/;
// Scrubbing a shorter value, such as "true", would garble ordinary text.
export const SHORTEST_SECRET = 6;

/** A few fixed variables, a worker's folders, and what its config names. Model keys are still the real ones. */
export function variablesOf(agent: AgentConfig, folders: Record<string, string> = {}, isInImage = false) {
  const env: Record<string, string> = { PATH: "/usr/local/bin:/usr/bin:/bin", LANG: "C.UTF-8", ...folders };
  for (const name of [
    ...(isInImage ? INHERITED_IN_IMAGE : INHERITED),
    ...agent.inheritEnv,
    ...agent.credentials,
  ]) {
    const value = process.env[name];
    if (value) env[name] = value;
  }
  Object.assign(env, agent.env);
  if (typeof agent.modelApi === "object") {
    // Its key takes the place of those that the preset would find.
    for (const { variable } of agent.modelKeys) if (!(variable in agent.env)) delete env[variable];
    const entry = modelKeyOf(agent);
    if (entry) env[entry.variable] = agent.modelApi.key;
  }
  const isSignedIn = agent.credentials.some((name) => env[name]);
  const signIn = folders.HOME === undefined ? {} : signInVariables(agent, env, folders.HOME);
  return { ...(isSignedIn && agent.envWithCredentials), ...signIn, ...env };
}

export function hasOperatorCredentials(agent: AgentConfig): boolean {
  const env = variablesOf(agent);
  return typeof agent.modelApi === "object" || agent.credentials.some((name) => env[name]);
}

/** The values to scrub from whatever a worker prints. */
export function secretsOf(agent: AgentConfig): string[] {
  const secrets = Object.entries(variablesOf(agent)).flatMap(([name, value]) => {
    if (agent.credentials.includes(name)) return value || [];
    if (SECRET_NAME.test(name) && value.length >= SHORTEST_SECRET) return value;
    return URL_PASSWORD.exec(value)?.[1] ?? [];
  });
  if (typeof agent.modelApi === "object") secrets.push(agent.modelApi.key);
  for (const { env = {} } of Object.values(agent.mcpServers ?? {}))
    secrets.push(...Object.values(env).filter(({ length }) => length >= SHORTEST_SECRET));
  return secrets;
}

/** Those of a worker's variables that hold its agent's keys or their stand-ins. */
export function credentialsIn(
  variables: Record<string, string>,
  agent: AgentConfig,
  ofRepository: Record<string, string> = {},
): string[] {
  const named = [...agent.credentials, ...agent.modelKeys.map(({ variable }) => variable)];
  const secrets = [...secretsOf(agent), "{modelKey}"];
  const holdingOne = Object.entries(variablesOf(agent))
    .filter(([, value]) => secrets.some((secret) => value.includes(secret)))
    .map(([name]) => name)
    // No program works without these, although a proxy's address may hold a password.
    .filter((name) => !INHERITED.includes(name) && name !== "HOME");
  // The repository's own are for all of its programs.
  return [...new Set([...named, ...holdingOne])].filter(
    (name) => variables[name] !== undefined && variables[name] !== ofRepository[name],
  );
}

/** How to start a command in an environment without some of its variables. A name that no shell can unset is emptied. */
export function withoutVariables(names: string[], command: string[]) {
  const removable = names.filter((name) => /^[a-z_]\w*$/i.test(name));
  const unset =
    removable.length > 0 ? ["/bin/sh", "-c", `unset -v ${removable.join(" ")}; exec "$@"`, "sh"] : [];
  return { command: [...unset, ...command], variables: Object.fromEntries(names.map((name) => [name, ""])) };
}
