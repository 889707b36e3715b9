import type { Params } from "../rpc/message.ts";
import type { Database } from "./database.ts";

const MAX_GREETINGS = 1000;

/** Agents' answers to `initialize`, kept so that connecting costs no process, even after a restart. */
export class GreetingTable {
  constructor(private readonly db: Database) {}

  async get(key: string): Promise<Params | undefined> {
    const [row] = await this.db.read<{ answer: string }>("select answer from greetings where key = ?1", key);
    return row && JSON.parse(row.answer);
  }

  async save(key: string, answer: Params): Promise<void> {
    await this.db.write(
      [
        `insert into greetings (key, saved_at, answer) values (?1, ?2, ?3)
         on conflict (key) do update set saved_at = excluded.saved_at, answer = excluded.answer`,
        ...[key, Date.now(), JSON.stringify(answer)],
      ],
      [
        "delete from greetings where key not in (select key from greetings order by saved_at desc limit ?1)",
        MAX_GREETINGS,
      ],
    );
  }
}
