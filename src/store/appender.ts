import type { SessionRecord } from "./tables/sessions.ts";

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
