import type { Outcome } from "../../rpc/errors.ts";
import type { LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import { parseEntry } from "./entries.ts";

/** The seq at which the last `count` turns start. */
export async function startOfLastTurns(
  log: LogTable,
  { key, turns, head }: SessionRecord,
  count: number,
): Promise<number> {
  if (count >= turns) return 1;
  const [first] = await log.turns(key, turns - count + 1);
  return first?.firstSeq ?? head + 1;
}

/** How a turn ended. Undefined while it runs. */
export async function outcomeOf(
  log: LogTable,
  key: number,
  { lastSeq }: TurnRow,
): Promise<Outcome | undefined> {
  const [entry] = lastSeq === null ? [] : await log.read(key, lastSeq, lastSeq);
  return entry === undefined ? undefined : (parseEntry(entry).params as Outcome);
}
