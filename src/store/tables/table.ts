import type { Database } from "../database.ts";
import type { Sql } from "../sql.ts";

/** What every table has: its database, and ways to read less than a list of rows. */
export abstract class Table {
  constructor(protected readonly db: Database) {}

  protected async firstRow<Row>(query: Sql): Promise<Row | undefined> {
    return (await this.db.read<Row>(query))[0];
  }

  protected async hasRows(query: Sql): Promise<boolean> {
    return (await this.db.read(query)).length > 0;
  }

  /** For a query that selects one column. */
  protected async values<Value = string>(query: Sql): Promise<Value[]> {
    return (await this.db.read<Record<string, Value>>(query)).flatMap(Object.values);
  }

  protected async firstValue<Value = string>(query: Sql): Promise<Value | undefined> {
    return (await this.values<Value>(query))[0];
  }
}
