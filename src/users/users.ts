import { hash, timingSafeEqual } from "node:crypto";
import { mkdirSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { LRUCache } from "lru-cache";
import { OIDC_PREFIX } from "../config/access-schema.ts";
import { ConfigError } from "../config/error.ts";
import { hasSeveralUsers } from "../config/resolve.ts";
import type { Config } from "../config/schema.ts";
import { isInside, realPath } from "../files/real-path.ts";
import { workspaceOf } from "./folder-name.ts";
import { OidcIssuer } from "./oidc.ts";
import { Roster } from "./roster.ts";
import type { User } from "./user.ts";

type Settings = Partial<Omit<User, "name" | "lone">>;

/** A user's hold on a folder. */
interface Claim {
  name: string;
  workspace: string;
  /** As the config wrote it. */
  setting: string;
  real: string;
}

const MAX_OIDC_USERS = 10_000;

/** The users of one config. A reload makes a new one. */
export class Users {
  /** No token is configured, so every caller is the one local user. */
  readonly open: boolean;
  /** The only user, if there is just one. */
  readonly lone: User | undefined;
  readonly issuer: OidcIssuer | undefined;

  readonly #config: Config;
  readonly #named = new Map<string, User>();
  readonly #tokens: { digest: Buffer; name: string }[] = [];
  readonly #claims: Claim[] = [];
  readonly #oidcUsers = new LRUCache<string, User>({ max: MAX_OIDC_USERS });
  /** The users whose workspaces have been made. */
  readonly #housed = new Set<string>();

  /** `onRefusal` hears why OIDC tokens are refused. */
  constructor(
    config: Config,
    onRefusal: (reason: string) => void = () => {},
    readonly roster = new Roster(),
  ) {
    const { tokens, oidc } = config.auth;
    this.#config = config;
    this.issuer = oidc && new OidcIssuer(oidc, onRefusal);
    this.open = tokens.length === 0 && !oidc;
    const isLone = !hasSeveralUsers(config);

    if (this.open) this.#add("local", { admin: true }, isLone);
    for (const { name, token, ...settings } of tokens) {
      this.#add(name, settings, isLone);
      this.#tokens.push({ digest: hash("sha256", token, "buffer"), name });
    }
    // An overlap that any OIDC user would meet should stop the start, not the first sign-in.
    if (oidc) this.#claim(`${OIDC_PREFIX}*`, oidc);
    this.lone = isLone ? [...this.#named.values()][0] : undefined;
  }

  /** The user whom the config gives this token. */
  authenticate(token: string | undefined): User | undefined {
    if (this.open) return this.#housing(this.lone);
    if (!token) return undefined;
    const digest = hash("sha256", token, "buffer");
    // It compares with every token, so the time taken says nothing about any of them.
    const [match] = this.#tokens.filter((each) => timingSafeEqual(each.digest, digest));
    return match && this.find(match.name);
  }

  /** The user, with the rights that an OIDC user's groups give. Undefined if they may not enter. */
  admit(name: string, groups: string[] = []): User | undefined {
    const { oidc } = this.#config.auth;
    if (!oidc || !name.startsWith(OIDC_PREFIX)) return this.find(name);
    const isIn = (listed: string[]) => listed.some((group) => groups.includes(group));
    const admin = this.peek(name)?.admin || isIn(oidc.adminGroups);
    const user = admin || !oidc.groups || isIn(oidc.groups) ? this.find(name) : undefined;
    return user && { ...user, admin };
  }

  find(name: string): User | undefined {
    return this.#housing(this.peek(name));
  }

  /** Like `find`, but it makes no workspace. */
  peek(name: string): User | undefined {
    if (this.roster.isSuspended(name)) return undefined;
    return this.#named.get(name) ?? this.#oidcUser(name);
  }

  /** Their workspace has been removed, so it is made again if they come back. */
  forgetWorkspace(name: string): void {
    this.#housed.delete(name);
  }

  #add(name: string, settings: Settings, lone: boolean): void {
    const claim = this.#claim(name, settings);
    const user = userOf(claim, settings, lone);
    // A user has two tokens while one replaces the other.
    const earlier = this.#named.get(name);
    if (earlier && !isDeepStrictEqual(earlier, user)) {
      throw new ConfigError(
        `auth.tokens: The entries named "${name}" differ. Make them alike, or rename one.`,
      );
    }
    this.#claims.push(claim);
    this.#named.set(name, user);
  }

  #oidcUser(name: string): User | undefined {
    const { oidc } = this.#config.auth;
    if (!oidc || !name.startsWith(OIDC_PREFIX)) return undefined;
    const admin = oidc.admins.includes(name.slice(OIDC_PREFIX.length));
    const user = this.#oidcUsers.get(name) ?? userOf(this.#claim(name, oidc), { ...oidc, admin }, false);
    this.#oidcUsers.set(name, user);
    return { ...user, profile: this.roster.profiles.get(name) };
  }

  #claim(name: string, settings: Settings): Claim {
    const setting = settings.workspace ?? this.#config.workspace;
    const workspace = workspaceOf(name, setting);
    const claim = { name, workspace, setting, real: realPath(workspace) ?? workspace };
    const other = this.#config.auth.nestedWorkspaces ? undefined : findOverlap(claim, this.#claims);
    if (!other) return claim;
    throw new ConfigError(
      `The workspaces of ${other.name} (${other.workspace}) and ${name} (${claim.workspace}) overlap. ` +
        "Give each user a folder of their own, or set auth.nestedWorkspaces: true.",
    );
  }

  /** Makes the workspace when a user is first seen. */
  #housing(user: User | undefined): User | undefined {
    if (user && !this.#housed.has(user.name)) {
      mkdirSync(user.workspace, { recursive: true, mode: 0o700 });
      this.#housed.add(user.name);
    }
    return user;
  }
}

function userOf({ name, workspace }: Claim, settings: Settings, lone: boolean): User {
  const { admin = false, agents, git, maxSessions, maxStorage, requestsPerMinute, budget } = settings;
  return { name, admin, lone, workspace, agents, git, maxSessions, maxStorage, requestsPerMinute, budget };
}

/** A config that gives two users the very same folder says that they share it. Any other overlap is a slip. */
function findOverlap(claim: Claim, others: readonly Claim[]): Claim | undefined {
  return others.find((other) => {
    const isShared =
      other.name === claim.name || (other.setting === claim.setting && other.workspace === claim.workspace);
    return !isShared && (isInside(other.real, claim.real) || isInside(claim.real, other.real));
  });
}
