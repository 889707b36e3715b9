import { DAY } from "../../../client/durations.ts";
import { matching, raw, type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

/** A token that has just expired is kept, so that the turns that it started can finish. */
const KEPT_AFTER_EXPIRY = 7 * DAY;

/** `console`: what a browser gets when it signs in by redirect. */
export type TokenKind = "personal" | "console";

export interface TokenRecord {
  id: string;
  /** Of the token, which is not stored. */
  hash: string;
  kind: TokenKind;
  owner: string;
  name: string;
  createdAt: number;
  expiresAt: number;
  lastUsedAt: number | null;
  /** An OIDC owner's groups, and when the issuer last gave them. */
  groups: string[];
  confirmedAt: number;
  /** The issuer's refresh token, encrypted, and when it is next to be used. */
  refreshToken: string | null;
  renewAt: number | null;
  /** The latest ID token, encrypted. Some issuers sign nobody out without it. */
  idToken: string | null;
}

const COLUMNS = sql`id, hash, kind, owner, name, created_at as "createdAt", expires_at as "expiresAt",
  last_used_at as "lastUsedAt", owner_groups as "groups", confirmed_at as "confirmedAt",
  refresh_token as "refreshToken", renew_at as "renewAt", id_token as "idToken"`;

export class TokenTable extends Table {
  /** False if the owner already has `most` live tokens of this kind. */
  add(token: TokenRecord, most: number): Promise<boolean> {
    const { id, hash, kind, owner, name, createdAt, expiresAt, groups, confirmedAt } = token;
    return this.db.write(
      sql`insert into tokens (id, hash, kind, owner, name, created_at, expires_at, owner_groups, confirmed_at,
            refresh_token, renew_at, id_token, renewing_until)
          select ${id}, ${hash}, ${kind}, ${owner}, ${name}, ${createdAt}, ${expiresAt}, ${JSON.stringify(groups)},
            ${confirmedAt}, ${token.refreshToken}, ${token.renewAt}, ${token.idToken}, 0
          where (select count(*) from tokens
                 where kind = ${kind} and owner = ${owner} and expires_at > ${createdAt}) < ${most}`,
      sql`delete from tokens where expires_at < ${createdAt - KEPT_AFTER_EXPIRY}`,
    );
  }

  async find(column: "id" | "hash", value: string): Promise<TokenRecord | undefined> {
    return (await this.select(sql`${raw(column)} = ${value}`))[0];
  }

  /** The tokens that have not expired, newest first. With no owner, everyone's. */
  list(owner?: string): Promise<TokenRecord[]> {
    return this.select(matching({ "expires_at >": Date.now(), "owner =": owner }));
  }

  delete(id: string): Promise<boolean> {
    return this.db.erase(sql`delete from tokens where id = ${id}`);
  }

  noteUse(id: string, at: number): Promise<boolean> {
    return this.db.write(sql`update tokens set last_used_at = ${at} where id = ${id}`);
  }

  /** False if the owner has no token, or the issuer has spoken of them since. */
  confirm(owner: string, groups: string[], at: number): Promise<boolean> {
    return this.db.write(sql`
      update tokens set owner_groups = ${JSON.stringify(groups)}, confirmed_at = ${at}
      where owner = ${owner} and confirmed_at < ${at}`);
  }

  /** True for just one of the nodes that try, since an issuer may take a second use of a refresh token for theft. */
  beginRenewal({ id, renewAt }: TokenRecord, until: number): Promise<boolean> {
    return this.db.write(sql`
      update tokens set renewing_until = ${until}
      where id = ${id} and renew_at = ${renewAt} and renewing_until < ${Date.now()}`);
  }

  endRenewal({ id, refreshToken, renewAt, idToken }: TokenRecord): Promise<boolean> {
    return this.db.write(sql`
      update tokens set refresh_token = ${refreshToken}, renew_at = ${renewAt}, id_token = ${idToken},
        renewing_until = 0
      where id = ${id}`);
  }

  private async select(condition: Sql): Promise<TokenRecord[]> {
    const rows = await this.db.read<Omit<TokenRecord, "groups"> & { groups: string }>(sql`
      select ${COLUMNS} from tokens where ${condition} order by created_at desc, id`);
    return rows.map((row) => ({ ...row, groups: JSON.parse(row.groups) }));
  }
}
