import { type KeyPath, type Problem, suggest } from "./error.ts";
import { presetNames } from "./presets.ts";
import type { Settings } from "./schema.ts";

/** Finds what the schema cannot, since it sees one key at a time. */
export function crossCheck(settings: Settings): Problem[] {
  return [...unknownAgents(settings), ...unusableTokens(settings), ...unusableIssuer(settings)];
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
