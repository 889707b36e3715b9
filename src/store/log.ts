import { setTimeout as sleep } from "node:timers/promises";
import type { Database, Statement } from "./database.ts";
import type { SessionRecord } from "./sessions.ts";

const PAGE_BYTES = 256 * 1024;
const PAGE_ROWS = 512;
const APPEND_PATIENCE = 5000;
const APPEND_RETRY = 100;

export interface TurnRow {
  turn: number;
  firstSeq: number;
  /** Null while the turn runs. */
  lastSeq: number | null;
  /** The request that started it. */
  origin: string;
}

export interface Batch {
  /** Lines of text, of which the last has the seq `lastSeq`. */
  entries: string[];
  lastSeq: number;
  /** Turns that start or end in it. */
  turns: TurnRow[];
  /** What has changed in the session's own row. */
  changed?: "summary" | "details";
}

const TURN = `turn, first_seq as "firstSeq", last_seq as "lastSeq", origin`;

/** Every session's log. One row holds one batch, so a burst costs a row per read and not per update. */
export class LogTable {
  private readonly insertBatch: string;

  constructor(private readonly db: Database) {
    // The lock keeps a claim from slipping in between the check of the epoch and the commit.
    this.insertBatch = `insert into log (session, last_seq, size, entries)
      select key, ?3, ?4, ?5 from sessions where key = ?1 and epoch = ?2 ${db.dialect === "postgres" ? "for share" : ""}
      on conflict (session, last_seq) do update set size = excluded.size`;
  }

  /** False, with nothing written, when the session has a newer writer or is gone. */
  async append(session: SessionRecord, { entries, lastSeq, turns, changed }: Batch): Promise<boolean> {
    const { key, epoch } = session;
    const statements: Statement[] = [];
    if (changed) {
      const { title, state, bytes, updatedAt } = session;
      statements.push([
        `update sessions set title = ?3, state = ?4, turns = ?5, bytes = ?6, updated_at = ?7,
         details = coalesce(?8, details) where key = ?1 and epoch = ?2`,
        ...[key, epoch, title, state, session.turns, bytes, updatedAt],
        changed === "details" ? JSON.stringify(session.details) : null,
      ]);
    }
    if (entries.length > 0) {
      const text = entries.join("\n");
      statements.push([this.insertBatch, key, epoch, lastSeq, text.length, text]);
    }
    for (const turn of turns) {
      statements.push([
        `insert into turns (session, turn, first_seq, last_seq, origin) values (?1, ?2, ?3, ?4, ?5)
         on conflict (session, turn) do update set last_seq = excluded.last_seq`,
        ...[key, turn.turn, turn.firstSeq, turn.lastSeq, turn.origin],
      ]);
    }
    // A shared database may be restarting. Writing a batch twice does no harm, so it is tried for a while.
    const deadline = Date.now() + (this.db.node === null ? 0 : APPEND_PATIENCE);
    for (; ; await sleep(APPEND_RETRY)) {
      try {
        return await this.db.write(...statements);
      } catch (error) {
        if (Date.now() >= deadline) throw error;
      }
    }
  }

  /** One page of the entries from `firstSeq` to `lastSeq`. Empty when the session is gone. */
  async read(key: number, firstSeq: number, lastSeq: number): Promise<string[]> {
    const sizes = await this.db.read<{ seq: number; size: number }>(
      "select last_seq as seq, size from log where session = ?1 and last_seq >= ?2 order by last_seq limit ?3",
      ...[key, firstSeq, Math.min(PAGE_ROWS, lastSeq - firstSeq + 1)],
    );
    let bytes = 0;
    const end = sizes.find(({ seq, size }) => {
      bytes += size;
      return bytes >= PAGE_BYTES || seq >= lastSeq;
    });
    const pageEnd = (end ?? sizes.at(-1))?.seq ?? 0;
    const rows = await this.db.read<{ entries: string }>(
      "select entries from log where session = ?1 and last_seq between ?2 and ?3 order by last_seq",
      ...[key, firstSeq, pageEnd],
    );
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
    return this.db.read(
      `select ${TURN} from turns where session = ?1 and turn between ?2 and ?3 order by turn`,
      ...[key, first, last],
    );
  }

  async turnFrom(key: number, origin: string): Promise<TurnRow | undefined> {
    const [row] = await this.db.read<TurnRow>(
      `select ${TURN} from turns where session = ?1 and origin = ?2 order by turn desc limit 1`,
      ...[key, origin],
    );
    return row;
  }

  /** Gives a session with an empty log the history of another, up to that one's head. */
  async copy(from: SessionRecord, toId: string): Promise<void> {
    const to = "(select key from sessions where id = ?1)";
    await this.db.write(
      [
        "update sessions set title = ?2, turns = ?3, bytes = ?4 where id = ?1",
        toId,
        from.title,
        from.turns,
        from.bytes,
      ],
      [
        `insert into log (session, last_seq, size, entries)
         select ${to}, last_seq, size, replace(entries, ?4, ?5) from log where session = ?2 and last_seq <= ?3`,
        ...[toId, from.key, from.head, `essionId":"${from.id}`, `essionId":"${toId}`],
      ],
      [
        `insert into turns (session, turn, first_seq, last_seq, origin)
         select ${to}, turn, first_seq, last_seq, '' from turns where session = ?2 and turn <= ?3`,
        ...[toId, from.key, from.turns],
      ],
    );
  }
}
