import { isFree, isOurs, LIVE_NODES } from "../leases.ts";
import { sql } from "../sql.ts";
import { Table } from "./table.ts";

/** Named connections, kept so that another gateway process can find or adopt them. */
export class ConnectionTable extends Table {
  /** False when another node holds the name. */
  create(owner: string, name: string, record: object): Promise<boolean> {
    return this.db.write(sql`
      insert into connections (owner, name, saved_at, record, node)
      values (${owner}, ${name}, ${Date.now()}, ${JSON.stringify(record)}, ${this.db.node})
      on conflict (owner, name)
      do update set saved_at = excluded.saved_at, record = excluded.record, node = excluded.node
      where ${isFree(this.db, "connections")}`);
  }

  /** False when it is no longer this node's. With `release`, any node may adopt it from now on. */
  update(owner: string, name: string, record: object, { release = false } = {}): Promise<boolean> {
    const node = release ? null : this.db.node;
    return this.db.write(sql`
      update connections set saved_at = ${Date.now()}, record = ${JSON.stringify(record)}, node = ${node}
      where owner = ${owner} and name = ${name} and ${isOurs(this.db)}`);
  }

  /** Makes it this node's and gives its record, unless another node holds it. */
  async claim<Saved>(owner: string, name: string): Promise<Saved | undefined> {
    const claimed = await this.db.write(sql`
      update connections set node = ${this.db.node}, saved_at = ${Date.now()}
      where owner = ${owner} and name = ${name} and ${isFree(this.db, "connections")}`);
    const query = sql`select record from connections where owner = ${owner} and name = ${name}`;
    const record = claimed ? await this.firstValue(query) : undefined;
    return record && JSON.parse(record);
  }

  /** Undefined when there is no such connection, and with no `node` when no live one holds it. Only for a shared database. */
  async holder(owner: string, name: string): Promise<{ node?: { id: string; url: string } } | undefined> {
    const row = await this.firstRow<{ id: string | null; url: string }>(sql`
      select id, report::json ->> 'url' as url from connections left join nodes on id = node and id in ${LIVE_NODES}
      where owner = ${owner} and name = ${name}`);
    return row && { node: row.id === null ? undefined : { id: row.id, url: row.url } };
  }

  ours(): Promise<{ owner: string; name: string }[]> {
    return this.db.read(sql`select owner, name from connections where ${isOurs(this.db)}`);
  }

  async delete(owner: string, name: string): Promise<void> {
    await this.db.write(
      sql`delete from connections where owner = ${owner} and name = ${name} and ${isOurs(this.db)}`,
    );
  }

  /** A live node's connections stay, however old. */
  async deleteSavedBefore(time: number): Promise<void> {
    const unheld = this.db.node === null ? sql`true` : sql`(node is null or node not in ${LIVE_NODES})`;
    await this.db.write(sql`delete from connections where saved_at < ${time} and ${unheld}`);
  }
}
