import { hash, randomBytes } from "node:crypto";
import { auditRecordOf } from "../audit.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { TokenKind, TokenRecord, TokenTable } from "../store/tables/tokens.ts";
import type { Identity } from "../users/oidc-claims.ts";
import type { TokenContext } from "./credentials.ts";
import { ReadCache } from "./read-cache.ts";

/** The prefix lets a secret scanner, or a person, tell what a token is. */
const PREFIXES: Record<TokenKind, string> = { personal: "acpg_", console: "acpc_" };
const SHAPE = /^acp[gc]_[0-9a-f]{64}$/;
const LAST_USE_PRECISION = 60_000;
/** For each user. */
export const MAX_TOKENS: Record<TokenKind, number> = { personal: 100, console: 10 };

type Draft = Pick<TokenRecord, "kind" | "owner" | "name" | "expiresAt" | "groups" | "confirmedAt"> &
  Partial<Pick<TokenRecord, "refreshToken" | "renewAt" | "idToken">>;

export function newToken(kind: TokenKind): string {
  return PREFIXES[kind] + randomBytes(32).toString("hex");
}

export function isStoredToken(token: string): boolean {
  return SHAPE.test(token);
}

/** The tokens that the gateway has made itself. They are long and random, so a plain hash protects them. */
export class StoredTokens {
  private readonly byHash = new ReadCache<TokenRecord | undefined>(1000);

  /** `onChange` hears that what this node has read of users may be out of date. */
  constructor(
    private readonly table: TokenTable,
    private readonly context: Pick<TokenContext, "events" | "cluster" | "audit">,
    private readonly onChange: () => void,
  ) {}

  /** Undefined if the owner has too many. */
  async add(token: string, draft: Draft): Promise<TokenRecord | undefined> {
    const record: TokenRecord = {
      id: randomBytes(8).toString("hex"),
      hash: hash("sha256", token),
      createdAt: Date.now(),
      lastUsedAt: null,
      refreshToken: null,
      renewAt: null,
      idToken: null,
      ...draft,
    };
    if (!(await this.table.add(record, MAX_TOKENS[record.kind]))) return undefined;
    this.audit(record, "created", record.owner);
    return record;
  }

  find(token: string): Promise<TokenRecord | undefined> {
    const key = hash("sha256", token);
    return this.byHash.getOrRead(key, async () => {
      const record = await this.table.find("hash", key);
      if (!record) this.byHash.delete(key);
      return record;
    });
  }

  noteUse(record: TokenRecord): void {
    const now = Date.now();
    if (now - (record.lastUsedAt ?? 0) < LAST_USE_PRECISION) return;
    record.lastUsedAt = now;
    this.table.noteUse(record.id, now).catch(logIfFault);
  }

  async revoke(record: TokenRecord, by: string, change = "revoked"): Promise<void> {
    if (!(await this.table.delete(record.id))) return;
    this.audit(record, change, by);
    this.announce(record.owner);
  }

  /** All of a person's tokens follow the last that the issuer has said of them. */
  async confirm({ name, groups = [], confirmedAt }: Identity): Promise<void> {
    if (await this.table.confirm(name, groups, confirmedAt)) this.announce(name);
  }

  /** Has the streams of this owner, or of everyone, check their tokens against the table. */
  changed(owner?: string): void {
    this.byHash.clear();
    this.onChange();
    this.context.events.emit("tokens", owner);
  }

  /** Like `changed`, on every node. */
  announce(owner: string): void {
    this.changed(owner);
    this.context.cluster?.announce({ type: "tokens", owner });
  }

  private audit({ id, kind, owner, name }: TokenRecord, change: string, by: string): void {
    const decision = change === "created" ? "allow" : "deny";
    const subject = { title: `Token "${name}" ${change}`, change, id, name, kind };
    this.context.audit(auditRecordOf({ owner }, { event: "token", decision, by, rule: "auth", subject }));
  }
}
