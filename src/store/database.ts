import type { Faults } from "./faults.ts";
import type { Dialect, Sql } from "./sql.ts";
import type { SessionRecord } from "./tables/sessions.ts";

/** What the store needs from a database. Faults are thrown as `storage_failed`. */
export interface Database {
  readonly dialect: Dialect;
  /** This process, among the nodes that share the database. Null when it is not shared. */
  readonly node: string | null;
  /** This process, on either database: a row that names another may have been left by a crash. */
  readonly process: string;
  readonly faults: Faults;
  readonly appender: Appender;
  read<Row>(query: Sql): Promise<Row[]>;
  /**
   * Commits the statements together. The first is a guard: when it changes no row, the others do not
   * run and the answer is false.
   */
  write(...statements: Sql[]): Promise<boolean>;
  /** A write that removes data. It also works on a full disk, if it is small, and gives the room back. */
  erase(statement: Sql): Promise<boolean>;
  close(): Promise<void>;
}

export interface TurnRow {
  turn: number;
  firstSeq: number;
  /** Null while the turn runs. */
  lastSeq: number | null;
  /** The request that started it. */
  origin: string;
}

/** Consecutive entries of one log. */
export interface Entries {
  /** Lines of text, of which the last has the seq `lastSeq`. */
  entries: string[];
  lastSeq: number;
}

export interface Batch extends Entries {
  /** Turns that start or end in it. */
  turns: TurnRow[];
  /** What has changed in the session's own row. */
  changed?: "summary" | "details";
}

/** Writes sessions' logs. It is the hot path, so each database has its own way to commit many batches at once. */
export interface Appender {
  /** False, with nothing written, when the session has a newer writer or is gone. */
  append(session: SessionRecord, batch: Batch): Promise<boolean>;
  /** The end of a log, where that is committed and not yet in the table `log`. */
  tailOf?(key: number): Entries | undefined;
  /** Moves a log's tail to the table. */
  compact?(key: number): Promise<unknown>;
}
