import { afterInput } from "../../async/after-input.ts";
import { Deferred, ignore } from "../../async/waiting.ts";
import { logIfFault } from "../../rpc/errors.ts";
import { lengthOf } from "../../rpc/limits.ts";
import type { Appender, Batch, Database, Entries } from "../database.ts";
import { type Sql, sql } from "../sql.ts";
import { NOBODY, type SessionRecord } from "../tables/sessions.ts";

/** A larger batch is worth a row of its own, and so is a longer tail. */
const MAX_BATCH_LENGTH = 2048;
const MAX_TAIL_ENTRIES = 128;
/** Compacting less often, or in smaller commits, makes streaming no faster. */
const COMPACT_AFTER = 1000;
const TAILS_PER_COMMIT = 16;

export interface JournalRow {
  id: number;
  /** For each batch, a line with its session's key, last seq and count of entries, and then those entries. */
  batches: string;
}

interface Tail extends Entries {
  /** A write that takes it to the table `log`. */
  moving?: Promise<unknown>;
}

interface Group {
  members: [SessionRecord, Batch][];
  written: Deferred<boolean>;
}

/**
 * Appends on SQLite. A row of `log` for each chunk would rewrite an index page for each session, so the small
 * batches of one turn of the event loop share a row of `journal`. They also stay in memory, as their logs' tails,
 * until a turn's end or the next compaction moves them to `log`.
 */
export class Journal implements Appender {
  private readonly tails = new Map<number, Tail>();
  private group?: Group;
  private lastId = 0;
  private committedId = 0;
  private timer?: NodeJS.Timeout;

  /** `rows` are those that the last gateway left, and `headOf` gives the last seq that `log` has of a session. */
  constructor(
    private readonly db: Pick<Database, "write">,
    rows: JournalRow[],
    headOf: (key: number) => number,
  ) {
    for (const { id, batches } of rows) {
      for (const [key, batch] of parse(batches)) if (batch.lastSeq > headOf(key)) this.extend(key, batch);
      this.lastId = id;
      this.onCommitted(id);
    }
  }

  async append(session: SessionRecord, batch: Batch): Promise<boolean> {
    if (this.isSmall(session, batch) && (await this.join(session, batch))) return true;
    return this.move(session.key, ({ entries }) =>
      this.db.write(...statementsOf(session, { ...batch, entries: [...entries, ...batch.entries] })),
    );
  }

  tailOf(key: number): Entries | undefined {
    return this.tails.get(key);
  }

  compact(key: number): Promise<unknown> {
    return this.move(key, async ({ entries, lastSeq }) => {
      const text = entries.join("\n");
      const insert = sql`insert into log (session, last_seq, size, entries)
        select key, ${lastSeq}, ${text.length}, ${text} from sessions where key = ${key} and owner <> ${NOBODY}`;
      if (entries.length > 0) await this.db.write(insert);
      // The tail of a deleted session goes too.
      return true;
    });
  }

  /** Empties the journal, a few tails at a time so that no commit holds the event loop for long. */
  async compactAll(): Promise<void> {
    const { committedId } = this;
    for (const keys = [...this.tails.keys()]; keys.length > 0; )
      await Promise.all(keys.splice(0, TAILS_PER_COMMIT).map((key) => this.compact(key)));
    await this.db.write(sql`delete from journal where id <= ${committedId}`);
  }

  /** What a full disk keeps in the journal is found there at the next start. */
  async close(): Promise<void> {
    if (!this.timer) return;
    clearTimeout(this.timer);
    await this.compactAll().catch(ignore);
  }

  private isSmall({ key }: SessionRecord, { entries, turns, changed }: Batch): boolean {
    if (changed || turns.length > 0 || lengthOf(entries) > MAX_BATCH_LENGTH) return false;
    return (this.tails.get(key)?.entries.length ?? 0) < MAX_TAIL_ENTRIES;
  }

  /** False if any writer of the group has lost its claim. Each then finds out for itself. */
  private join(session: SessionRecord, batch: Batch): Promise<boolean> {
    if (!this.group) {
      const group: Group = { members: [], written: new Deferred() };
      this.group = group;
      afterInput(() => this.commit(group).then(group.written.resolve, group.written.reject));
    }
    this.group.members.push([session, batch]);
    return this.group.written.promise;
  }

  private async commit({ members }: Group): Promise<boolean> {
    this.group = undefined;
    const id = ++this.lastId;
    const batches = members.map(([{ key }, batch]) => format(key, batch)).join("\n");
    const writers = JSON.stringify(members.map(([{ key, epoch }]) => [key, epoch]));
    // It is written only if every writer in it still has its session's epoch.
    const insert = sql`insert into journal (id, batches) select ${id}, ${batches} where not exists (
      select 1 from json_each(${writers}) as writer
      where not exists (select 1 from sessions where sessions.key = writer.value ->> 0 and epoch = writer.value ->> 1))`;
    if (!(await this.db.write(insert))) return false;
    for (const [{ key }, batch] of members) this.extend(key, batch);
    this.onCommitted(id);
    return true;
  }

  private extend(key: number, { entries, lastSeq }: Entries): void {
    const tail = this.tails.get(key) ?? { entries: [], lastSeq };
    tail.entries.push(...entries);
    tail.lastSeq = lastSeq;
    this.tails.set(key, tail);
  }

  /** One write at a time for each tail, so that no entry is in two rows of `log`. */
  private async move(key: number, write: (tail: Entries) => Promise<boolean>): Promise<boolean> {
    while (this.tails.get(key)?.moving) await this.tails.get(key)?.moving?.catch(ignore);
    const tail = this.tails.get(key);
    if (!tail) return write({ entries: [], lastSeq: 0 });
    const count = tail.entries.length;
    const moving = write(tail);
    tail.moving = moving;
    try {
      const isMoved = await moving;
      if (isMoved) tail.entries.splice(0, count);
      if (tail.entries.length === 0) this.tails.delete(key);
      return isMoved;
    } finally {
      tail.moving = undefined;
    }
  }

  private onCommitted(id: number): void {
    this.committedId = id;
    this.timer ??= setTimeout(() => void this.compactOnTime(), COMPACT_AFTER).unref();
  }

  private async compactOnTime(): Promise<void> {
    const { committedId, timer } = this;
    const isDone = await this.compactAll().then(() => true, logIfFault);
    if (isDone && committedId === this.committedId) this.timer = undefined;
    // It does nothing once `close` has cleared the timer.
    else timer?.refresh();
  }
}

function format(key: number, { entries, lastSeq }: Entries): string {
  return `${key} ${lastSeq} ${entries.length}\n${entries.join("\n")}`;
}

function* parse(batches: string): Generator<[key: number, batch: Entries]> {
  const lines = batches.split("\n");
  for (let at = 0; at < lines.length; ) {
    const [key = 0, lastSeq = 0, count = 0] = String(lines[at++]).split(" ").map(Number);
    yield [key, { entries: lines.slice(at, at + count), lastSeq }];
    at += count;
  }
}

/** The statements that write one batch to `log`. The first changes no row if the session has a newer writer. */
function statementsOf(session: SessionRecord, { entries, lastSeq, turns, changed }: Batch): Sql[] {
  const { key, epoch, title, state, bytes, updatedAt } = session;
  const statements: Sql[] = [];
  if (changed) {
    const details = changed === "details" ? JSON.stringify(session.details) : null;
    statements.push(sql`
      update sessions set title = ${title}, state = ${state}, turns = ${session.turns}, bytes = ${bytes},
        updated_at = ${updatedAt}, details = coalesce(${details}, details)
      where key = ${key} and epoch = ${epoch}`);
  }
  if (entries.length > 0) {
    const text = entries.join("\n");
    statements.push(sql`
      insert into log (session, last_seq, size, entries)
      select key, ${lastSeq}, ${text.length}, ${text} from sessions where key = ${key} and epoch = ${epoch}`);
  }
  for (const turn of turns) {
    statements.push(sql`
      insert into turns (session, turn, first_seq, last_seq, origin)
      values (${key}, ${turn.turn}, ${turn.firstSeq}, ${turn.lastSeq}, ${turn.origin})
      on conflict (session, turn) do update set last_seq = excluded.last_seq`);
  }
  return statements;
}
