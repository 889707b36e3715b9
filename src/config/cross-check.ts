import type { AgentConfig } from "./agent-schema.ts";
import { unusableEnvironments } from "./environment-checks.ts";
import { type KeyPath, type Problem, suggest } from "./error.ts";
import { unusableForges } from "./forge-checks.ts";
import { modelKeyOf } from "./model-api-schema.ts";
import { unsignedNotifications } from "./notification-schema.ts";
import { presetNames } from "./presets.ts";
import { unusableSchedules } from "./schedule-schema.ts";
import type { Settings } from "./schema.ts";

/** Finds what the schema cannot, since it sees one key at a time. */
export function* crossCheck(settings: Settings): Generator<Problem> {
  for (const check of [
    unknownAgents,
    unusableTokens,
    unusableIssuer,
    unusableModelApis,
    unusableEnvironments,
    unusableSchedules,
    unusableForges,
    unsignedNotifications,
  ])
    yield* check(settings);
}

function* unknownAgents(settings: Settings): Generator<Problem> {
  const { agents, defaultAgent, auth, policy, schedules, repositories } = settings;
  const known = Object.keys(agents);
  const use = (name: string | undefined, ...path: KeyPath) => ({ name, path });
  const useAll = (names: string[] = [], ...path: KeyPath) =>
    names.map((name, index) => use(name, ...path, index));
  const uses = [
    use(defaultAgent, "defaultAgent"),
    ...auth.tokens.flatMap((user, index) => useAll(user.agents, "auth", "tokens", index, "agents")),
    ...useAll(auth.oidc?.agents, "auth", "oidc", "agents"),
    ...Object.entries(schedules).flatMap(([name, { agents }]) => useAll(agents, "schedules", name, "agents")),
    ...Object.entries(repositories).map(([name, { triggers }]) =>
      use(triggers?.agent, "repositories", name, "triggers", "agent"),
    ),
    ...policy.rules.map((rule, index) => use(rule.agent, "policy", "rules", index, "agent")),
  ];
  for (const { name, path } of uses) {
    if (name === undefined || known.includes(name)) continue;
    const fix = presetNames().includes(name)
      ? `Install it and list it under "agents".`
      : suggest(name, known);
    yield { path, message: `There is no agent "${name}". ${fix}` };
  }
}

function* unusableTokens({ auth }: Settings): Generator<Problem> {
  const owners = new Map<string, string>();
  for (const [index, { name, token }] of auth.tokens.entries()) {
    const path = ["auth", "tokens", index, "token"];
    const owner = owners.get(token);
    owners.set(token, name);
    if (token === "") yield { path, message: "The token is empty. Give it a long random value." };
    else if (owner !== undefined)
      yield { path, message: `"${owner}" has the same token. Give each its own.` };
  }
}

function* unusableIssuer({ auth: { oidc } }: Settings): Generator<Problem> {
  if (!oidc || oidc.clientId !== undefined) return;
  const path = ["auth", "oidc"];
  const needsEither =
    "Add clientId, for people to sign in to the console, or audience, for programs' access tokens.";
  if (oidc.clientSecret !== undefined)
    yield { path, message: "Add the clientId that this clientSecret belongs to." };
  else if (oidc.audience === undefined) yield { path, message: needsEither };
}

/** Finds each `modelApi` that its agent is not told of, and each of its placeholders that cannot be filled. */
function* unusableModelApis({ agents }: Settings): Generator<Problem> {
  for (const [name, agent] of Object.entries(agents))
    for (const [key, message] of Object.entries(faultsOf(agent)))
      if (message) yield { path: ["agents", name, key], message };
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
