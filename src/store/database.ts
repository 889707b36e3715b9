import { messageOf, Refusal } from "../rpc/errors.ts";

export type Value = string | number | null;

/** SQL with numbered placeholders (`?1`), then their values. */
export type Statement = [sql: string, ...values: Value[]];

export type Dialect = "sqlite" | "postgres";

/** What the store needs from a database. Faults are thrown as `storage_failed`. */
export interface Database {
  readonly dialect: Dialect;
  /** This process, among the nodes that share the database. Null when it is not shared. */
  readonly node: string | null;
  read<Row>(sql: string, ...values: Value[]): Promise<Row[]>;
  /**
   * Commits the statements together. The first is a guard: when it changes no row, the others do not
   * run and the answer is false.
   */
  write(...statements: Statement[]): Promise<boolean>;
  close(): Promise<void>;
}

export function storageFailed(cause: unknown): Refusal {
  return new Refusal(
    "storage_failed",
    `The gateway's database failed (${messageOf(cause)}). The operator should check its disk space and ` +
      "connection; then try again.",
  );
}
