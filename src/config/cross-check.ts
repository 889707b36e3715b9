import type { AgentConfig } from "./agent-schema.ts";
import { type KeyPath, type Problem, suggest } from "./error.ts";
import { modelKeyOf } from "./model-api-schema.ts";
import { presetNames } from "./presets.ts";
import type { Settings } from "./schema.ts";

/** Finds what the schema cannot, since it sees one key at a time. */
export function crossCheck(settings: Settings): Problem[] {
  return [unknownAgents, unusableTokens, unusableIssuer, unusableModelApis].flatMap((check) =>
    check(settings),
  );
}

function unknownAgents({ agents, defaultAgent, auth, policy }: Settings): Problem[] {
  const known = Object.keys(agents);
  const check = (name: string | undefined, ...path: KeyPath): Problem[] => {
    if (name === undefined || known.includes(name)) return [];
    const fix = presetNames().includes(name)
      ? `Install it and list it under "agents".`
      : suggest(name, known);
    return [{ path, message: `There is no agent "${name}". ${fix}` }];
  };
  const checkAll = (names: string[] = [], ...path: KeyPath) =>
    names.flatMap((name, index) => check(name, ...path, index));

  return [
    ...check(defaultAgent, "defaultAgent"),
    ...auth.tokens.flatMap((user, index) => checkAll(user.agents, "auth", "tokens", index, "agents")),
    ...checkAll(auth.oidc?.agents, "auth", "oidc", "agents"),
    ...policy.rules.flatMap((rule, index) => check(rule.agent, "policy", "rules", index, "agent")),
  ];
}

function unusableTokens({ auth }: Settings): Problem[] {
  const owners = new Map<string, string>();
  return auth.tokens.flatMap(({ name, token }, index) => {
    const path = ["auth", "tokens", index, "token"];
    const owner = owners.get(token);
    owners.set(token, name);
    if (token === "") return [{ path, message: "The token is empty. Give it a long random value." }];
    return owner === undefined
      ? []
      : [{ path, message: `"${owner}" has the same token. Give each its own.` }];
  });
}

function unusableIssuer({ auth: { oidc } }: Settings): Problem[] {
  if (!oidc || oidc.clientId !== undefined) return [];
  const path = ["auth", "oidc"];
  if (oidc.clientSecret !== undefined)
    return [{ path, message: "Add the clientId that this clientSecret belongs to." }];
  const message =
    "Add clientId, for people to sign in to the console, or audience, for programs' access tokens.";
  return oidc.audience === undefined ? [{ path, message }] : [];
}

/** Finds each `modelApi` that its agent is not told of, and each of its placeholders that cannot be filled. */
function unusableModelApis({ agents }: Settings): Problem[] {
  return Object.entries(agents).flatMap(([name, agent]) =>
    Object.entries(faultsOf(agent)).flatMap(([key, message]) =>
      message ? { path: ["agents", name, key], message } : [],
    ),
  );
}

function faultsOf(agent: Omit<AgentConfig, "name">): Record<string, string | false> {
  const { modelApi, env, args, home } = agent;
  const isOn = typeof modelApi === "object";
  const uses = (place: unknown, names = "Url|Key") =>
    new RegExp(`\\{model(${names})\\}`).test(JSON.stringify(place));
  const needsApi = "{modelUrl} and {modelKey} need modelApi: { format, url, key }. Add it.";
  const isTold = modelKeyOf(agent) || (uses([env, args], "Url") && uses(env, "Key"));
  return {
    modelApi:
      isOn && !isTold && 'Give the agent "{modelUrl}" and "{modelKey}" in the variables that it reads.',
    env: !isOn && uses(env) && needsApi,
    args: uses(args, "Key")
      ? "Other users can read a command line. Put {modelKey} under env."
      : !isOn && uses(args) && needsApi,
    home: uses(home.files) && "A user's workers share these files. Put {modelUrl} and {modelKey} under env.",
  };
}
