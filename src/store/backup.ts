import { chmodSync, existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import Sqlite from "libsql";
import { DATABASE_FILE } from "./sqlite/database.ts";
import type { CheckoutRecord } from "./tables/checkouts.ts";

/** Writes the database as it stands at one moment. A gateway may be serving from it meanwhile. */
export function backUp(dataDir: string, file: string): void {
  const source = join(dataDir, DATABASE_FILE);
  if (!existsSync(source))
    throw new Error(
      `There is no ${DATABASE_FILE} in ${dataDir}. Give the config that the gateway runs with.`,
    );
  const partial = startBackup(file);
  const db = new Sqlite(source);
  try {
    db.exec("pragma busy_timeout = 5000");
    // It applies to the copy alone, which can then shrink even if the source cannot.
    if ((db.prepare("pragma auto_vacuum").get() as { auto_vacuum: number }).auto_vacuum === 0)
      db.exec("pragma auto_vacuum = incremental");
    db.prepare("vacuum into ?").run([partial]);
    renameSync(partial, file);
  } finally {
    db.close();
    rmSync(partial, { force: true });
  }
}

/** Gives an empty, private file to rename once it is whole. A copy that breaks off must not look like a backup. */
export function startBackup(file: string): string {
  if (existsSync(file)) throw new Error(`${file} exists. Name a file that does not.`);
  const partial = `${file}.partial`;
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(partial, "");
  chmodSync(partial, 0o600);
  return partial;
}

/** The checkouts that a database knows. A warm one has no session. It only reads, and migrates nothing. */
export async function checkoutsIn(
  place: { file: string } | { url: string },
): Promise<{ record: CheckoutRecord; hasSession: boolean }[]> {
  const query = "select record, (select id from sessions where id = session_id) as session from checkouts";
  const rows =
    "url" in place
      ? await (await import("./postgres/database.ts")).readOnce(place.url, query)
      : readFile(place.file, query);
  return (rows as { record: string; session: string | null }[]).map(({ record, session }) => ({
    record: JSON.parse(record),
    hasSession: session !== null,
  }));
}

function readFile(file: string, query: string): unknown[] {
  const db = new Sqlite(file);
  try {
    return db.prepare(query).all();
  } finally {
    db.close();
  }
}
