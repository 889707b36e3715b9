import { type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

export interface NewNotification {
  /** The same for the same event and target, which are then sent once. */
  id: string;
  /** A hash of the config's entry, whose URL may be a secret. */
  target: string;
  /** The user whom it is about. */
  owner: string;
  /** Until then its row stays, sent or not. */
  keptUntil: number;
  body: string;
}

export interface NotificationRow extends Omit<NewNotification, "keptUntil"> {
  createdAt: number;
  attempts: number;
}

/** The notifications that are still to be sent, and the ids of those that have been. */
export class NotificationTable extends Table {
  /** For a write of what it tells about, so that neither is stored without the other. */
  insertion({ id, target, owner, keptUntil, body }: NewNotification): Sql {
    const now = Date.now();
    return sql`
      insert into notifications (id, target, owner, created_at, attempts, due_at, kept_until, body)
      values (${id}, ${target}, ${owner}, ${now}, 0, ${now}, ${keptUntil}, ${body}) on conflict do nothing`;
  }

  /** The longest due first. */
  due(target: string, now: number, limit: number): Promise<NotificationRow[]> {
    return this.db.read(sql`
      select id, target, owner, created_at as "createdAt", attempts, body from notifications
      where target = ${target} and due_at <= ${now} order by due_at limit ${limit}`);
  }

  /** Counts an attempt, and keeps other nodes from it until that time. False if one of them was first. */
  claim({ id, attempts }: NotificationRow, until: number): Promise<boolean> {
    return this.db.write(sql`
      update notifications set attempts = attempts + 1, due_at = ${until}
      where id = ${id} and attempts = ${attempts} and due_at is not null`);
  }

  /** With no next attempt, only its id is of further use. */
  async settle(id: string, nextAt: number | null): Promise<void> {
    const change = nextAt === null ? sql`due_at = null, body = ''` : sql`due_at = ${nextAt}`;
    await this.db.write(sql`update notifications set ${change} where id = ${id} and due_at is not null`);
  }

  /** It reads first, since a write fails on a full disk. */
  async deleteExpired(now: number): Promise<void> {
    const expired = sql`notifications where kept_until < ${now}`;
    if (await this.hasRows(sql`select 1 from ${expired} limit 1`))
      await this.db.erase(sql`delete from ${expired}`);
  }
}
