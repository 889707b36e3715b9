import type { Batch, TurnRow } from "../database.ts";
import { sql } from "../sql.ts";
import { insertSession, type NewSession, type SessionRecord } from "./sessions.ts";
import { Table } from "./table.ts";

export type { Batch, TurnRow };

const PAGE_BYTES = 256 * 1024;
const PAGE_ROWS = 512;

/** Gives one entry for each that it is given. */
type Rewrite = (entries: string[]) => Promise<string[]>;

const TURN = sql`turn, first_seq as "firstSeq", last_seq as "lastSeq", origin`;

/** Every session's log. One row holds many entries, so a burst costs a row per read and not per update. */
export class LogTable extends Table {
  /** False, with nothing written, when the session has a newer writer or is gone. */
  append(session: SessionRecord, batch: Batch): Promise<boolean> {
    return this.db.appender.append(session, batch);
  }

  /** One page of the entries from `firstSeq` to `lastSeq`. Empty when the session is gone. */
  async read(key: number, firstSeq: number, lastSeq: number): Promise<string[]> {
    const tail = this.db.appender.tailOf?.(key);
    const beforeTail = tail ? tail.lastSeq - tail.entries.length : Number.POSITIVE_INFINITY;
    if (tail && firstSeq > beforeTail && firstSeq <= tail.lastSeq)
      return tail.entries.slice(firstSeq - beforeTail - 1, lastSeq - beforeTail);
    const sizes = await this.db.read<{ seq: number; size: number }>(sql`
      select last_seq as seq, size from log where session = ${key} and last_seq >= ${firstSeq}
      order by last_seq limit ${Math.min(PAGE_ROWS, lastSeq - firstSeq + 1)}`);
    let bytes = 0;
    const end = sizes.find(({ seq, size }) => {
      bytes += size;
      return bytes >= PAGE_BYTES || seq >= lastSeq;
    });
    const pageEnd = (end ?? sizes.at(-1))?.seq ?? 0;
    const rows = await this.db.read<{ seq: number; entries: string }>(sql`
      select last_seq as seq, entries from log where session = ${key} and last_seq between ${firstSeq} and ${pageEnd}
      order by last_seq`);
    // The session is being deleted, from the end of its log.
    if (rows.at(-1)?.seq !== pageEnd) return [];
    const entries = rows.flatMap((row) => row.entries.split("\n"));
    const skipped = entries.length - (pageEnd - firstSeq + 1);
    return entries.slice(skipped, skipped + lastSeq - firstSeq + 1);
  }

  /** The same entries, all of them, a page at a time. */
  async *pages(
    key: number,
    firstSeq: number,
    lastSeq: number,
  ): AsyncGenerator<{ seq: number; entries: string[] }> {
    for (let seq = firstSeq; seq <= lastSeq; ) {
      const entries = await this.read(key, seq, lastSeq);
      if (entries.length === 0) return;
      yield { seq, entries };
      seq += entries.length;
    }
  }

  /** The turns numbered `first` to `last`, oldest first. Turns count from 1. */
  turns(key: number, first: number, last = first): Promise<TurnRow[]> {
    return this.db.read(sql`
      select ${TURN} from turns where session = ${key} and turn between ${first} and ${last} order by turn`);
  }

  turnFrom(key: number, origin: string): Promise<TurnRow | undefined> {
    return this.firstRow(sql`
      select ${TURN} from turns where session = ${key} and origin = ${origin} order by turn desc limit 1`);
  }

  /**
   * Stores a new session with the history of another, up to that one's head. One commit, so no fork lacks its history.
   * `rewrite` gives what the copy has in place of some entries.
   */
  async copy(from: SessionRecord, session: NewSession, rewrite?: Rewrite): Promise<void> {
    await this.db.appender.compact?.(from.key);
    const to = sql`(select key from sessions where id = ${session.id})`;
    const [oldName, newName] = [`essionId":"${from.id}`, `essionId":"${session.id}`];
    const wholeRows = sql`log where session = ${from.key} and last_seq <= ${from.head}`;
    // The head may lie in the middle of a row.
    const lastWhole = await this.firstValue<number | null>(sql`select max(last_seq) from ${wholeRows}`);
    const next = (lastWhole ?? 0) + 1;
    const rest = next > from.head ? [] : await this.read(from.key, next, from.head);
    const ownRows = rewrite
      ? await this.rewrittenRows(from.key, next - 1, rewrite)
      : new Map<number, string[]>();
    if (rest.length > 0) ownRows.set(from.head, (await rewrite?.(rest)) ?? rest);
    const putRow = ([lastSeq, entries]: [number, string[]]) => {
      const text = entries.join("\n").replaceAll(oldName, newName);
      return sql`insert into log (session, last_seq, size, entries) values (${to}, ${lastSeq}, ${text.length}, ${text})
        on conflict (session, last_seq) do update set size = excluded.size, entries = excluded.entries`;
    };
    await this.db.write(
      insertSession(session),
      sql`update sessions set title = ${from.title}, turns = ${from.turns}, bytes = ${from.bytes} where id = ${session.id}`,
      sql`insert into log (session, last_seq, size, entries)
          select ${to}, last_seq, size, replace(entries, ${oldName}, ${newName}) from ${wholeRows}`,
      ...[...ownRows].map(putRow),
      sql`insert into turns (session, turn, first_seq, last_seq, origin)
          select ${to}, turn, first_seq, last_seq, '' from turns where session = ${from.key} and turn <= ${from.turns}`,
    );
  }

  /** The rows up to `lastSeq` that `rewrite` changes, by their last seq. */
  private async rewrittenRows(
    key: number,
    lastSeq: number,
    rewrite: Rewrite,
  ): Promise<Map<number, string[]>> {
    const rows = new Map<number, string[]>();
    const ends = await this.values<number>(sql`
      select last_seq from log where session = ${key} and last_seq <= ${lastSeq} order by last_seq`);
    const isEnd = new Set(ends);
    // A page has whole rows.
    for await (const { seq, entries } of this.pages(key, 1, lastSeq)) {
      const rewritten = await rewrite(entries);
      for (let first = 0, last = 0; last < entries.length; last++) {
        if (!isEnd.has(seq + last)) continue;
        const row = rewritten.slice(first, last + 1);
        if (row.some((entry, index) => entry !== entries[first + index])) rows.set(seq + last, row);
        first = last + 1;
      }
    }
    return rows;
  }
}
