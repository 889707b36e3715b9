import type { Person } from "../../../client/users.ts";
import { contains, type Dialect, type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";
import { isSharedWith, type Viewer } from "./viewers.ts";

/** What is kept of an OIDC user apart from their tokens. */
export interface AccountRecord {
  owner: string;
  displayName: string | null;
  email: string | null;
  /** 1 if they were an admin when the issuer last spoke of them. */
  admin: number;
  /** When the issuer said these. */
  confirmedAt: number;
  /** When their data was last erased, or 0. */
  erasedAt: number;
}

export class AccountTable extends Table {
  get(owner: string): Promise<AccountRecord | undefined> {
    return this.firstRow(sql`
      select owner, display_name as "displayName", email, admin, confirmed_at as "confirmedAt",
        erased_at as "erasedAt"
      from accounts where owner = ${owner}`);
  }

  /** Those who have a name or an address. With a viewer, only that user, the admins, and whoever shares a session with them. */
  async list(viewer?: Viewer): Promise<Person[]> {
    const isShown = viewer
      ? sql`(owner = ${viewer.name} or admin = 1
          or owner in (select owner from sessions where ${isSharedWith(viewer)})
          or owner in (select viewers.owner from viewers join sessions on key = session where sessions.owner = ${viewer.name}))`
      : sql`true`;
    const rows = await this.db.read<Pick<AccountRecord, "owner" | "displayName" | "email">>(sql`
      select owner, display_name as "displayName", email from accounts
      where ${isShown} and coalesce(display_name, email) is not null order by owner`);
    return rows.map(({ owner, displayName, email }) => ({
      name: owner,
      displayName: displayName ?? undefined,
      email: email ?? undefined,
    }));
  }

  /** The users whose verified address this is, in either case. */
  withEmail(email: string): Promise<string[]> {
    return this.values(sql`select owner from accounts where lower(email) = lower(${email})`);
  }

  /** False if the issuer has spoken of them since, or they have been erased since. */
  save({ owner, displayName, email, admin, confirmedAt }: Omit<AccountRecord, "erasedAt">): Promise<boolean> {
    return this.db.write(sql`
      insert into accounts (owner, display_name, email, admin, confirmed_at)
      values (${owner}, ${displayName}, ${email}, ${admin}, ${confirmedAt})
      on conflict (owner) do update set display_name = excluded.display_name, email = excluded.email,
        admin = excluded.admin, confirmed_at = excluded.confirmed_at
      where accounts.confirmed_at <= excluded.confirmed_at and accounts.erased_at < excluded.confirmed_at`);
  }

  /** The user whom this id at the issuer has been tied to. */
  ownerOf(subject: string): Promise<string | undefined> {
    return this.firstValue(sql`select owner from accounts where subject = ${subject}`);
  }

  /** Does nothing if either is tied already. */
  async tie(subject: string, owner: string): Promise<void> {
    await this.db.write(sql`
      insert into accounts (owner, subject) select ${owner}, ${subject}
      where not exists (select 1 from accounts where subject = ${subject})
      on conflict (owner) do update set subject = excluded.subject where accounts.subject is null`);
  }

  /** Keeps only the time, by which older access tokens are refused. */
  async erase(owner: string, at: number): Promise<void> {
    // With the tie gone, a token with another login would name them by their id at the issuer, so mark that name too.
    await this.db.erase(sql`
      insert into accounts (owner, erased_at)
      select subject, cast(${at} as bigint) from accounts where owner = ${owner} and subject is not null
      on conflict (owner) do update set erased_at = excluded.erased_at`);
    await this.db.erase(sql`
      insert into accounts (owner, erased_at) values (${owner}, ${at})
      on conflict (owner) do update
      set subject = null, display_name = null, email = null, admin = 0, erased_at = excluded.erased_at`);
  }
}

/** A condition that a row's owner has this text in their name, their display name or their address. */
export function ownerContains(dialect: Dialect, text: string | undefined): Sql {
  if (!text) return sql`true`;
  return sql`(${contains(dialect, "owner", text)} or owner in (select owner from accounts
    where ${contains(dialect, "display_name", text)} or ${contains(dialect, "email", text)}))`;
}
