import { join } from "sql-template-tag";
import { type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

/** In place of a name: all who may use the session's repository. */
export const EVERYONE = "*";

/** Who may watch each session, besides its owner. */
export class ViewerTable extends Table {
  of(key: number): Promise<string[]> {
    return this.values(sql`select owner from viewers where session = ${key} order by owner`);
  }

  /** False if the session is gone. */
  replace(id: string, names: string[]): Promise<boolean> {
    const key = sql`(select key from sessions where id = ${id})`;
    return this.db.write(
      // It locks the session's row, so that two lists cannot be mixed.
      sql`update sessions set epoch = epoch where id = ${id}`,
      sql`delete from viewers where session = ${key}`,
      ...names.map((name) => sql`insert into viewers (session, owner) values (${key}, ${name})`),
    );
  }
}

/** A user, and the repositories that they may use. */
export interface Viewer {
  name: string;
  repositories: string[];
}

/** A condition on the table `sessions`. Whoever may not use a session's repository may not see its code this way either. */
export function isSharedWith({ name, repositories }: Viewer): Sql {
  const repository = sql`(select repository from session_repositories where session_id = sessions.id)`;
  const mayUse = repositories.length > 0 ? sql`${repository} in (${join(repositories)})` : sql`false`;
  const isFor = (viewer: string) => sql`key in (select session from viewers where viewers.owner = ${viewer})`;
  return sql`owner <> ${name} and (${isFor(name)} and (${repository} is null or ${mayUse}) or ${isFor(EVERYONE)} and ${mayUse})`;
}
