import type { Params } from "../../rpc/message.ts";
import { sql } from "../sql.ts";
import { Table } from "./table.ts";

const MAX_RESULTS = 1000;

/** Agents' answers to `initialize`, kept so that connecting costs no process, even after a restart. The table is `greetings`. */
export class InitializeResultTable extends Table {
  async get(key: string): Promise<Params | undefined> {
    const answer = await this.firstValue(sql`select answer from greetings where key = ${key}`);
    return answer && JSON.parse(answer);
  }

  async save(key: string, answer: Params): Promise<void> {
    await this.db.write(
      sql`insert into greetings (key, saved_at, answer) values (${key}, ${Date.now()}, ${JSON.stringify(answer)})
          on conflict (key) do update set saved_at = excluded.saved_at, answer = excluded.answer`,
      sql`delete from greetings
          where key not in (select key from greetings order by saved_at desc limit ${MAX_RESULTS})`,
    );
  }
}
