import { createHmac } from "node:crypto";
import { DAY, HOUR } from "../../client/durations.ts";
import { labelOf } from "../../client/users.ts";
import { sleep } from "../async/waiting.ts";
import { auditRecordOf, denial } from "../audit.ts";
import type { OidcSettings } from "../config/access-schema.ts";
import { Refusal } from "../rpc/errors.ts";
import type { TokenRecord, TokenTable } from "../store/tables/tokens.ts";
import { type Identity, IssuerRefusal } from "../users/oidc-claims.ts";
import type { Attempt, Grant, OidcClient } from "../users/oidc-client.ts";
import type { Accounts } from "./accounts.ts";
import { browserName } from "./browser-name.ts";
import type { TokenContext } from "./credentials.ts";
import { MAX_TOKENS, newToken, type StoredTokens } from "./stored-tokens.ts";

const LIFE = 30 * DAY;
/** With no refresh token, the issuer cannot be asked again. */
const LIFE_UNRENEWED = 12 * HOUR;
/** Longer than a renewal's calls to the issuer can take. After it, the node that renews has died. */
const RENEWAL_TIME = 15_000;
const RENEWAL_POLL = 100;

/** A browser's token, or else why the person may not enter. With their ID token they can sign out at the issuer. */
type SignInOutcome = { token: string } | { refusal: string; idToken?: string };

/**
 * Sign-ins by redirect. The browser gets a token of the gateway's own, which never changes, so that no open chat
 * notices a renewal. The issuer's tokens stay here.
 */
export class ConsoleSignIns {
  private readonly renewals = new Map<string, Promise<TokenRecord | undefined>>();

  constructor(
    private readonly table: TokenTable,
    private readonly context: Pick<TokenContext, "config" | "users" | "logger" | "audit">,
    private readonly stored: StoredTokens,
    private readonly accounts: Accounts,
  ) {}

  async finish(
    client: OidcClient,
    url: string,
    attempt: Attempt,
    userAgent?: string,
  ): Promise<SignInOutcome> {
    const grant = await client.finish(url, attempt);
    const identity = await this.accounts.ofSignIn(await client.identify(grant));
    const { name: owner, groups = [], confirmedAt } = identity;
    await this.stored.confirm(identity);
    if (!(await this.accounts.admit(identity))) {
      const subject = { groups: groups.slice(0, 50) };
      this.context.audit(auditRecordOf({ owner }, denial("sign_in", "auth.oidc.groups", subject)));
      return { refusal: outsideGroups(identity), idToken: grant.id_token };
    }
    await this.makeRoom(owner);
    const token = newToken("console");
    const refreshToken = grant.refresh_token && (await seal(grant.refresh_token, token, client.settings));
    const life = refreshToken
      ? { expiresAt: Date.now() + LIFE, refreshToken, renewAt: renewalTimeOf(grant) }
      : { expiresAt: Date.now() + LIFE_UNRENEWED };
    const idToken = grant.id_token ? await seal(grant.id_token, token, client.settings) : null;
    const name = (await browserName(userAgent)) ?? "Console sign-in";
    const draft = { name, owner, groups, confirmedAt, idToken, ...life };
    if (await this.stored.add(token, { kind: "console", ...draft })) return { token };
    throw new Refusal("quota_exceeded", "You are signing in too many times at once. Try again.");
  }

  /** The record as it stands after any renewal that is due. Undefined if the sign-in has ended. */
  async keepFresh(token: string, record: TokenRecord): Promise<TokenRecord | undefined> {
    const { oidc } = this.context.config.auth;
    if (!oidc?.clientId) return undefined;
    if (!isDue(record)) return record;
    const { id } = record;
    const renewal =
      this.renewals.get(id) ?? this.renewOnce(token, id).finally(() => this.renewals.delete(id));
    this.renewals.set(id, renewal);
    return renewal;
  }

  /** Undefined if the token is not a sign-in's. Gives the ID token, with which the issuer ends its own session. */
  async signOut(token: string): Promise<{ idToken?: string } | undefined> {
    const record = await this.stored.find(token);
    if (record?.kind !== "console") return undefined;
    await this.stored.revoke(record, record.owner, "signed out");
    this.revokeAtIssuer(token, record).catch((error: Error) =>
      this.context.logger.warn({ reason: error.message }, "a refresh token could not be revoked"),
    );
    const { oidc } = this.context.config.auth;
    if (!oidc || !record.idToken) return {};
    return { idToken: await unseal(record.idToken, token, oidc).catch(() => undefined) };
  }

  /** Renews it, or waits for the node that does. */
  private async renewOnce(token: string, id: string): Promise<TokenRecord | undefined> {
    const { issuer } = this.context.users;
    const client = await issuer?.client();
    for (let isRenewed = false; ; ) {
      const record = await this.table.find("id", id);
      if (!client || !record || isRenewed || !isDue(record)) return client && record;
      isRenewed = await this.table.beginRenewal(record, Date.now() + RENEWAL_TIME);
      await (isRenewed ? this.renew(client, token, record) : sleep(RENEWAL_POLL));
    }
  }

  private async renew(client: OidcClient, token: string, record: TokenRecord): Promise<void> {
    const next = { ...record };
    try {
      const grant = await client.renew(await unseal(record.refreshToken ?? "", token, client.settings));
      // The old one may be spent now, so this one is kept whatever fails below.
      if (grant.refresh_token) next.refreshToken = await seal(grant.refresh_token, token, client.settings);
      if (grant.id_token) next.idToken = await seal(grant.id_token, token, client.settings);
      const identity = await this.accounts.ofSignIn(await client.identify(grant));
      if (identity.name !== record.owner) throw new IssuerRefusal("The issuer now names another user.");
      await this.stored.confirm(identity);
      await this.accounts.admit(identity);
      next.renewAt = renewalTimeOf(grant);
    } catch (error) {
      if (!(error instanceof IssuerRefusal)) throw error;
      this.context.logger.info({ user: record.owner, reason: error.message }, "a sign-in was not renewed");
      await this.stored.revoke(record, "issuer", "not renewed");
    } finally {
      await this.table.endRenewal(next);
    }
  }

  private async revokeAtIssuer(token: string, { refreshToken }: TokenRecord): Promise<void> {
    const { issuer } = this.context.users;
    const client = await issuer?.client();
    if (client && refreshToken) await client.revoke(await unseal(refreshToken, token, client.settings));
  }

  /** A closed tab does not sign out, so the sign-ins that were used longest ago give way. */
  private async makeRoom(owner: string): Promise<void> {
    const own = (await this.table.list(owner)).filter(({ kind }) => kind === "console");
    const lastUseOf = (record: TokenRecord) => record.lastUsedAt ?? record.createdAt;
    own.sort((a, b) => lastUseOf(b) - lastUseOf(a));
    for (const record of own.slice(MAX_TOKENS.console - 1))
      await this.stored.revoke(record, owner, "replaced");
  }
}

export function outsideGroups({ name, profile, groups }: Identity): string {
  const hint = groups
    ? ""
    : " The issuer named no groups at all, so they should check auth.oidc.groupsClaim.";
  const person = labelOf({ name, displayName: profile.name, email: profile.email ?? undefined });
  return `${person} is in no group that may use this gateway. Ask its operator for access.${hint}`;
}

function isDue({ renewAt }: TokenRecord): boolean {
  return renewAt !== null && renewAt <= Date.now();
}

/** The issuer's word holds for as long as its own tokens do, and an hour at most. */
function renewalTimeOf(grant: Grant): number {
  const claims = grant.claims();
  const seconds = Math.min(grant.expires_in ?? Infinity, claims ? claims.exp - claims.iat : Infinity);
  return Date.now() + Math.round(Math.min(Math.max(seconds, 1) * 1000, HOUR));
}

/** Encrypts an issuer's token under the browser's token, so that a copy of the database cannot be used to sign in. */
async function seal(secret: string, token: string, settings: OidcSettings): Promise<string> {
  const { CompactEncrypt } = await import("jose");
  return new CompactEncrypt(Buffer.from(secret))
    .setProtectedHeader({ alg: "dir", enc: "A256GCM" })
    .encrypt(keyOf(token, settings));
}

async function unseal(sealed: string, token: string, settings: OidcSettings): Promise<string> {
  const { compactDecrypt } = await import("jose");
  const { plaintext } = await compactDecrypt(sealed, keyOf(token, settings)).catch(() => {
    throw new IssuerRefusal("It was made with another auth.oidc.issuer.");
  });
  return Buffer.from(plaintext).toString();
}

/** With the issuer in the key, one issuer's token is never sent to another. */
function keyOf(token: string, { issuer }: OidcSettings): Buffer {
  return createHmac("sha256", token).update(issuer).digest();
}
