import type { Profile } from "../../client/users.ts";
import type { Config } from "../config/schema.ts";
import { Refusal } from "../rpc/errors.ts";

/** A user has the keys of an entry in `auth.tokens`, wherever their token comes from. */
export interface User extends Omit<Config["auth"]["tokens"][number], "token"> {
  /** The only user of this gateway, who keeps the agents' logins in their own home folder. */
  lone: boolean;
  /** An absolute path. */
  workspace: string;
  /** What the issuer calls an OIDC user. */
  profile?: Profile;
}

/** Takes a user, or the config's entry for some. */
export function mayUse({ agents }: Pick<User, "agents">, agent: string): boolean {
  return agents?.includes(agent) ?? true;
}

export function userRemoved(): Refusal {
  return new Refusal("policy_denied", "The operator has removed this session's user.");
}
