import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { timeText } from "../../client/wording.ts";
import type { AuditRecord } from "../audit.ts";
import { OIDC_PREFIX } from "../config/access-schema.ts";
import type { Config } from "../config/schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Store } from "../store/store.ts";
import type { TokenKind, TokenRecord } from "../store/tables/tokens.ts";
import type { Identity } from "../users/oidc-claims.ts";
import type { User } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import { Accounts } from "./accounts.ts";
import { ConsoleSignIns, outsideGroups } from "./console-sign-ins.ts";
import { isStoredToken, StoredTokens } from "./stored-tokens.ts";

export interface Access {
  type: "granted";
  user: User;
  /** Where the token comes from: the config, the OIDC issuer, or the gateway's own table. */
  source: "config" | "issuer" | TokenKind;
  /** Of a token in that table. */
  tokenId?: string;
  expiresAt?: number;
  /** What the issuer last said of an OIDC user. */
  identity?: Pick<Identity, "groups" | "confirmedAt">;
}

/** `forbidden`: the token is good, so another one for the same person would not help. */
type TokenVerdict = Access | { type: "invalid" | "forbidden"; reason: string };

/** Finds the user behind any kind of token. */
export class Credentials {
  readonly stored: StoredTokens;
  readonly accounts: Accounts;
  readonly console: ConsoleSignIns;
  /** For each OIDC user, when the newest of their access tokens was issued. */
  private readonly confirmed = new LRUCache<string, number>({ max: 10_000 });

  constructor(private readonly context: TokenContext) {
    const { store, users } = context;
    this.stored = new StoredTokens(store.tokens, context, () => this.accounts.dropCache());
    this.accounts = new Accounts(store.accounts, users.roster, context, (owner) =>
      this.stored.announce(owner),
    );
    this.console = new ConsoleSignIns(store.tokens, context, this.stored, this.accounts);
  }

  /** Expiry is judged at the time `at`. Rejects when the issuer or the database cannot say. */
  async check(token: string | undefined, at = Date.now()): Promise<TokenVerdict> {
    const user = this.context.users.authenticate(token);
    if (user) return { type: "granted", user, source: "config" };
    if (!token) return invalid("This gateway needs a token.");
    return isStoredToken(token) ? this.checkStored(token, at) : this.checkJwt(token, at);
  }

  private async checkJwt(token: string, at: number): Promise<TokenVerdict> {
    const { issuer } = this.context.users;
    const verified = await issuer?.verify(token, at);
    if (!verified) return invalid("The token is unknown or has expired.");
    const identity = await this.accounts.ofAccessToken(verified.identity);
    if (await this.accounts.isErasedSince(identity))
      return invalid("The token was issued before its user was erased.");
    // Where only ID tokens list groups, an access token must not take them from its owner's other tokens.
    if (identity.groups && identity.confirmedAt > (this.confirmed.get(identity.name) ?? 0)) {
      this.confirmed.set(identity.name, identity.confirmedAt);
      await this.stored.confirm(identity).catch(logIfFault);
    }
    const user = await this.accounts.admit(identity);
    if (!user) return { type: "forbidden", reason: outsideGroups(identity) };
    return { type: "granted", user, source: "issuer", expiresAt: verified.expiresAt, identity };
  }

  private async checkStored(token: string, at: number): Promise<TokenVerdict> {
    const found = await this.stored.find(token);
    if (!found) return invalid("The token is unknown or has been revoked.");
    if (found.expiresAt <= at) return invalid(`The token expired at ${timeText(found.expiresAt)}.`);
    const record = found.kind === "console" ? await this.console.keepFresh(token, found) : found;
    if (!record) return invalid("The sign-in has ended.");
    await this.accounts.read(record.owner);
    const user = this.context.users.admit(record.owner, record.groups);
    if (!user) return invalid("The token's owner may no longer use this gateway.");
    if (this.isOwnerAbsent(record))
      return invalid("The token's owner has not signed in for too long. It works again once they have.");
    this.stored.noteUse(record);
    const { id: tokenId, kind: source, expiresAt } = record;
    return { type: "granted", user, source, tokenId, expiresAt, identity: record };
  }

  /** An issuer does not announce that someone has left. They only stop coming back. */
  private isOwnerAbsent({ kind, owner, confirmedAt }: TokenRecord): boolean {
    const { oidc } = this.context.config.auth;
    if (!oidc || kind !== "personal" || !owner.startsWith(OIDC_PREFIX)) return false;
    return Date.now() - confirmedAt > oidc.maxAbsence;
  }
}

function invalid(reason: string): TokenVerdict {
  return { type: "invalid", reason };
}

/** What tokens need of the gateway. A reload replaces the first two, so read them at each use. */
export interface TokenContext {
  readonly config: Config;
  readonly users: Users;
  readonly store: Store;
  readonly logger: Logger;
  readonly events: { emit(name: "tokens", owner?: string): unknown };
  readonly cluster?: { announce(event: { type: "tokens"; owner: string }): void };
  /** Has the workers of a user whose name or address has changed replaced. */
  renewWorkers(name: string): void;
  audit(record: AuditRecord): void;
}
