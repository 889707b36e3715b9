import type { Checkout } from "../../../client/checkouts.ts";
import { isFree, isOurs } from "../leases.ts";
import { raw, sql } from "../sql.ts";
import { Table } from "./table.ts";

/** A checkout's row. It is written before the first file and deleted after the last, so none is left behind. */
export interface CheckoutRecord extends Checkout {
  sessionId: string;
  owner: string;
  /** The owner's workspace when the checkout was made in it, with no link in its path. */
  workspace: string;
  /** The name of the mirror that holds the objects of `commit`. */
  mirror: string;
  /** The tree of `commit`. */
  tree: string;
  /** No branch or tag of the remote vouches for `commit`, as when it is that of a pull request from a fork. */
  isFromFork?: true;
}

/** Checkouts, and what each one remembers by name as JSON, such as the checkpoint `before 3`. */
export class CheckoutTable extends Table {
  async add(record: CheckoutRecord): Promise<void> {
    const { sessionId, owner, repository } = record;
    await this.db.write(
      sql`insert into checkouts (session_id, owner, node, bytes, record)
          values (${sessionId}, ${owner}, ${this.db.node}, 0, ${JSON.stringify(record)})`,
      // This row is never deleted, since usage is grouped by it.
      sql`insert into session_repositories (session_id, repository) values (${sessionId}, ${repository}) on conflict do nothing`,
    );
  }

  async update(record: CheckoutRecord): Promise<void> {
    await this.db.write(
      sql`update checkouts set record = ${JSON.stringify(record)} where session_id = ${record.sessionId}`,
    );
  }

  async setBytes(sessionId: string, bytes: number): Promise<void> {
    await this.db.write(sql`update checkouts set bytes = ${bytes} where session_id = ${sessionId}`);
  }

  async ofOwner(owner: string): Promise<{ record: CheckoutRecord; bytes: number }[]> {
    const rows = await this.db.read<{ record: string; bytes: number }>(
      sql`select record, bytes from checkouts where owner = ${owner}`,
    );
    return rows.map(({ record, bytes }) => ({ record: JSON.parse(record), bytes }));
  }

  /** Whether this node holds the checkout's session. */
  async isHeldHere(sessionId: string): Promise<boolean> {
    if (this.db.node === null) return true;
    return this.hasRows(sql`select 1 from sessions where id = ${sessionId} and ${isOurs(this.db)}`);
  }

  /** Those with no session, less the ones that another live node is making or removing. */
  async withoutSession(): Promise<CheckoutRecord[]> {
    const records = await this.values(sql`
      select record from checkouts
      where not exists (select 1 from sessions where id = session_id) and ${isFree(this.db, "checkouts")}`);
    return records.map((record) => JSON.parse(record));
  }

  async delete(sessionId: string): Promise<void> {
    for (const table of ["checkpoints", "checkouts"])
      await this.db.erase(sql`delete from ${raw(table)} where session_id = ${sessionId}`);
  }

  checkpoint(sessionId: string, name: string): Promise<string | undefined> {
    return this.firstValue(sql`
      select value from checkpoints where session_id = ${sessionId} and name = ${name}`);
  }

  /** The values of those whose names start with this. */
  checkpointsNamed(sessionId: string, start: string): Promise<string[]> {
    return this.values(sql`
      select value from checkpoints where session_id = ${sessionId} and name like ${`${start}%`}`);
  }

  /** In one transaction. */
  async saveCheckpoints(sessionId: string, rows: (readonly [name: string, value: string])[]): Promise<void> {
    await this.db.write(
      ...rows.map(
        ([name, value]) => sql`
          insert into checkpoints (session_id, name, value)
          select session_id, ${name}, ${value} from checkouts where session_id = ${sessionId}
          on conflict (session_id, name) do update set value = excluded.value`,
      ),
    );
  }

  async copyCheckpoints(fromId: string, toId: string): Promise<void> {
    await this.db.write(sql`
      insert into checkpoints (session_id, name, value)
      select ${toId}, name, value from checkpoints where session_id = ${fromId} and name <> 'pushed'`);
  }
}
