import { OIDC_PREFIX } from "./access-schema.ts";
import { suggest } from "./error.ts";
import type { Settings } from "./schema.ts";

/* What would make every run fail that the config starts for a user, by a schedule or a trigger. */

export function faultOfUser({ auth }: Pick<Settings, "auth">, user: string): string | false {
  const users = auth.tokens.length === 0 && !auth.oidc ? ["local"] : auth.tokens.map(({ name }) => name);
  if (users.includes(user) || (auth.oidc && user.startsWith(OIDC_PREFIX))) return false;
  const oidcHint = auth.oidc ? ` Someone who signs in is ${OIDC_PREFIX} and then their id.` : "";
  return `There is no user "${user}". ${users.length > 0 ? suggest(user, [...new Set(users)]) : ""}${oidcHint}`.trim();
}

export function faultOfAgent({ auth }: Settings, user: string, agent: string): string | false {
  const entry = user.startsWith(OIDC_PREFIX) ? auth.oidc : auth.tokens.find(({ name }) => name === user);
  return (
    entry?.agents?.includes(agent) === false && `"${user}" may not use "${agent}". Add it to their agents.`
  );
}

export function faultOfRepository({ repositories }: Settings, user: string, name: string): string | false {
  const known = Object.keys(repositories);
  if (!known.includes(name))
    return `There is no repository "${name}". ${known.length > 0 ? suggest(name, known) : 'Add it under "repositories".'}`;
  const isDenied = repositories[name]?.users?.includes(user) === false;
  return isDenied && `"${user}" may not use "${name}". Add them to repositories.${name}.users.`;
}
