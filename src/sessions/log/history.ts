import { GATEWAY } from "../../../client/methods.ts";
import type { Outcome } from "../../rpc/errors.ts";
import { lengthOf } from "../../rpc/limits.ts";
import { fieldsOf } from "../../rpc/message.ts";
import type { LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Pacer } from "../../users/pacer.ts";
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

/**
 * The source of a fork, as far as the fork has its history: all of it or, with a cursor, the turns that had ended
 * when the agent announced that. A log holds only whole turns.
 */
export async function forkPoint(
  log: LogTable,
  pacer: Pacer,
  source: SessionRecord,
  cursorId: unknown,
): Promise<SessionRecord> {
  if (cursorId == null) return source;
  const start = { ...source, head: 0, turns: 0, bytes: 0 };
  let point = start;
  let bytes = 0;
  for await (const { seq, entries } of log.pages(source.key, 1, source.head)) {
    await pacer.admit(lengthOf(entries));
    for (const [index, entry] of entries.entries()) {
      bytes += entry.length;
      if (!entry.includes('"cursor_update"') && !entry.includes(GATEWAY.turnEnded)) continue;
      const { method, params } = parseEntry(entry);
      if (method === GATEWAY.turnEnded)
        point = { ...source, head: seq + index, turns: Number(params.turn), bytes };
      else if (params.sessionId === source.id && fieldsOf(params.update).cursorId === cursorId) return point;
    }
  }
  // Whether a cursor is valid is the agent's to judge.
  return start;
}
