import { existsSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { OIDC_PREFIX } from "../config/access-schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { AccountRecord, AccountTable } from "../store/tables/accounts.ts";
import { homesOf, workspaceOf } from "../users/folder-name.ts";
import type { Identity } from "../users/oidc-claims.ts";
import type { Roster } from "../users/roster.ts";
import type { User } from "../users/user.ts";
import type { TokenContext } from "./credentials.ts";
import { ReadCache } from "./read-cache.ts";

/** Which user an issuer's token stands for, and what that user is called. */
export class Accounts {
  private readonly records = new ReadCache<AccountRecord | undefined>(10_000);
  private readonly names = new ReadCache<string>(10_000);

  /** `announce` tells every node that an account has changed. */
  constructor(
    private readonly table: AccountTable,
    private readonly roster: Roster,
    private readonly context: Pick<TokenContext, "config" | "users" | "store" | "renewWorkers">,
    private readonly announce: (owner: string) => void,
  ) {}

  /** Also gives this node the user's profile, which `Users` needs without a wait. */
  async read(owner: string): Promise<AccountRecord | undefined> {
    if (!owner.startsWith(OIDC_PREFIX)) return undefined;
    return this.records.getOrRead(owner, async () => {
      const record = await this.table.get(owner);
      const { profiles } = this.roster;
      const before = profiles.get(owner);
      const profile = { displayName: record?.displayName ?? undefined, email: record?.email ?? undefined };
      profiles.set(owner, profile);
      if (before && !isDeepStrictEqual(before, profile)) this.context.renewWorkers(owner);
      return record;
    });
  }

  /** The user, as the issuer now describes them. Undefined if they may not enter, and nothing is then kept. */
  async admit(identity: Identity): Promise<User | undefined> {
    const admitted = () => this.context.users.admit(identity.name, identity.groups);
    const user = admitted();
    if (user) await this.note(identity, user.admin);
    return user && admitted();
  }

  /** An issuer cannot take an access token back, so one from before its user was erased is refused here. */
  async isErasedSince({ name, byLogin, confirmedAt }: Identity): Promise<boolean> {
    if (this.roster.isSuspended(name)) return true;
    const records = await Promise.all([name, byLogin ?? name].map((each) => this.read(each)));
    return records.some((record) => record !== undefined && record.erasedAt >= confirmedAt);
  }

  /**
   * Where an access token's `sub` is a login, a person is named by their id. But 0.1.0 named them by that login, so
   * someone who has data or rights under it keeps that name, which is tied to their id from then on.
   */
  async ofAccessToken(identity: Identity): Promise<Identity> {
    const { name: byId, byLogin } = identity;
    if (!byLogin) return identity;
    const name = await this.names.getOrRead(JSON.stringify([byId, byLogin]), async () => {
      const tied = await this.table.ownerOf(byId);
      if (tied || !(this.isInConfig(byLogin) || (await this.hasData(byLogin)))) return tied ?? byId;
      await this.table.tie(byId, byLogin);
      return (await this.table.ownerOf(byId)) ?? byId;
    });
    return { ...identity, name };
  }

  /** Someone who has data under both names keeps both, as their folders cannot be joined. */
  async ofSignIn(identity: Identity): Promise<Identity> {
    const same = await this.ofAccessToken(identity);
    return same.name === identity.name || (await this.hasData(identity.name)) ? identity : same;
  }

  dropCache(): void {
    this.records.clear();
    this.names.clear();
  }

  /** Keeps what the issuer has said. What a token leaves out stays as it was. */
  private async note(
    { name: owner, profile, groups, confirmedAt }: Identity,
    isAdmin: boolean,
  ): Promise<void> {
    const known = await this.read(owner);
    if (known && known.confirmedAt > confirmedAt) return;
    const was = { displayName: known?.displayName ?? null, email: known?.email ?? null, admin: known?.admin };
    const is = {
      displayName: profile.name ?? was.displayName ?? profile.login ?? null,
      email: profile.email === undefined ? was.email : profile.email,
      admin: groups ? Number(isAdmin) : (was.admin ?? Number(isAdmin)),
    };
    if (isDeepStrictEqual(was, is)) return;
    // A full disk must not keep an admin from signing in to make room.
    if (!(await this.table.save({ owner, ...is, confirmedAt }).catch(logIfFault))) return;
    this.announce(owner);
    await this.read(owner);
  }

  private isInConfig(name: string): boolean {
    const { auth, repositories } = this.context.config;
    const isAdmin = auth.oidc?.admins.includes(name.slice(OIDC_PREFIX.length));
    return isAdmin || Object.values(repositories).some(({ users }) => users?.includes(name));
  }

  private async hasData(name: string): Promise<boolean> {
    const { config, store } = this.context;
    const setting = config.auth.oidc?.workspace ?? config.workspace;
    if (setting.includes("{user}") && existsSync(workspaceOf(name, setting))) return true;
    return existsSync(homesOf(config.dataDir, name)) || store.userRows.hasData(name);
  }
}
