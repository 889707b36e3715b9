import type { Database } from "./database.ts";

/** Named connections, kept so that the next gateway can adopt them. */
export class ConnectionTable {
  constructor(private readonly db: Database) {}

  async save(owner: string, name: string, record: object): Promise<void> {
    await this.db.write([
      `insert into connections (owner, name, saved_at, record) values (?1, ?2, ?3, ?4)
       on conflict (owner, name) do update set saved_at = excluded.saved_at, record = excluded.record`,
      ...[owner, name, Date.now(), JSON.stringify(record)],
    ]);
  }

  async get<Saved>(owner: string, name: string): Promise<Saved | undefined> {
    const [row] = await this.db.read<{ record: string }>(
      "select record from connections where owner = ?1 and name = ?2",
      ...[owner, name],
    );
    return row && JSON.parse(row.record);
  }

  async delete(owner: string, name: string): Promise<void> {
    await this.db.write(["delete from connections where owner = ?1 and name = ?2", owner, name]);
  }

  async deleteSavedBefore(time: number): Promise<void> {
    await this.db.write(["delete from connections where saved_at < ?1", time]);
  }
}
