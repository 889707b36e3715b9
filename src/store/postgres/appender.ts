import { setTimeout as sleep } from "node:timers/promises";
import { afterInput } from "../../async/after-input.ts";
import { Deferred } from "../../async/waiting.ts";
import { lengthOf } from "../../rpc/limits.ts";
import type { Appender, Batch } from "../database.ts";
import type { SessionRecord } from "../tables/sessions.ts";

/** A larger batch goes alone, so that others do not wait for it. */
const MAX_GROUPED_LENGTH = 64 * 1024;
const PATIENCE = 5000;
const RETRY = 100;

/** The lock keeps a claim from slipping in between the check of the epoch and the commit. */
const APPEND = `with batch as (
    select * from unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::text[], $7::text[],
      $8::bigint[], $9::bigint[], $10::bigint[], $11::text[])
    as batch (key, epoch, last_seq, size, entries, state, title, turns, bytes, updated_at, details)
  ), held as (
    select key, epoch from sessions where key = any ($1) and (key, epoch) in (select key, epoch from batch)
    order by key for no key update
  ), saved as (
    update sessions set state = batch.state, title = batch.title, turns = batch.turns, bytes = batch.bytes,
      updated_at = batch.updated_at, details = coalesce(batch.details, sessions.details)
    from batch join held using (key, epoch)
    where sessions.key = any ($1) and sessions.key = batch.key and batch.state is not null
  ), logged as (
    insert into log (session, last_seq, size, entries)
    select key, last_seq, size, entries from batch join held using (key, epoch) where size > 0
    on conflict do nothing
  ), marked as (
    insert into turns (session, turn, first_seq, last_seq, origin)
    select key, turn, first_seq, last_seq, origin
    from unnest($12::bigint[], $13::bigint[], $14::bigint[], $15::bigint[], $16::bigint[], $17::text[])
      as turn (key, epoch, turn, first_seq, last_seq, origin) join held using (key, epoch)
    on conflict (session, turn) do update set last_seq = excluded.last_seq
  )
  select key, epoch from held`;

type Row = (string | number | null)[];
type Query = (text: string, columns: Row[]) => Promise<{ key: number; epoch: number }[]>;

/** A batch as rows of the statement's two `unnest`s. They are made at once, since the session goes on changing. */
interface Append {
  batch: Row;
  turns: Row[];
}

/** Appends on PostgreSQL. The batches that arrive while one statement runs share the next, and its commit. */
export class PostgresAppender implements Appender {
  private waiting: Append[] = [];
  private next?: Deferred<Set<string>>;
  private isWriting = false;

  constructor(private readonly query: Query) {}

  async append(session: SessionRecord, batch: Batch): Promise<boolean> {
    const append = rowsOf(session, batch);
    const deadline = Date.now() + PATIENCE;
    // A group that fails is tried again in parts, so that one bad batch does not fail its neighbours.
    const held = await (lengthOf(batch.entries) > MAX_GROUPED_LENGTH
      ? this.writeAlone(append, deadline)
      : this.join(append).catch(() => this.writeAlone(append, deadline)));
    return held.has(claimOf(session));
  }

  private join(append: Append): Promise<Set<string>> {
    this.waiting.push(append);
    this.next ??= new Deferred();
    if (!this.isWriting) afterInput(() => void this.writeGroups());
    this.isWriting = true;
    return this.next.promise;
  }

  private async writeGroups(): Promise<void> {
    while (this.next) {
      const { next, waiting } = this;
      this.next = undefined;
      this.waiting = [];
      await this.write(waiting).then(next.resolve, next.reject);
    }
    this.isWriting = false;
  }

  /** The server may be restarting. Writing a batch twice does no harm, so it is tried for a while. */
  private async writeAlone(append: Append, deadline: number): Promise<Set<string>> {
    for (; ; await sleep(RETRY)) {
      try {
        return await this.write([append]);
      } catch (error) {
        if (Date.now() >= deadline) throw error;
      }
    }
  }

  /** Gives the claims that still held. */
  private async write(appends: Append[]): Promise<Set<string>> {
    const batches = appends.map(({ batch }) => batch);
    const turns = appends.flatMap((append) => append.turns);
    return new Set(
      (await this.query(APPEND, [...columnsOf(batches, 11), ...columnsOf(turns, 6)])).map(claimOf),
    );
  }
}

function rowsOf(session: SessionRecord, { entries, lastSeq, turns, changed }: Batch): Append {
  const { key, epoch, state, title, bytes, updatedAt } = session;
  const text = entries.join("\n");
  const details = changed === "details" ? JSON.stringify(session.details) : null;
  const summary = changed ? [state, title, session.turns, bytes, updatedAt, details] : [];
  // A turn may start and end in one batch, and a statement can write a row only once.
  const latest = new Map(turns.map((row) => [row.turn, row]));
  return {
    batch: [key, epoch, lastSeq, text.length, text, ...summary],
    turns: [...latest.values()].map((row) => [key, epoch, row.turn, row.firstSeq, row.lastSeq, row.origin]),
  };
}

function columnsOf(rows: Row[], count: number): Row[] {
  return Array.from({ length: count }, (_, column) => rows.map((row) => row[column] ?? null));
}

function claimOf({ key, epoch }: { key: number; epoch: number }): string {
  return `${key} ${epoch}`;
}
