import type { SessionUpdate } from "@agentclientprotocol/sdk";
import { GATEWAY } from "../../../client/methods.ts";
import type { Outcome } from "../../rpc/errors.ts";
import { lengthOf } from "../../rpc/limits.ts";
import { fieldsOf, gatewayMetaOf, withGatewayMeta } from "../../rpc/message.ts";
import type { LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Pacer } from "../../users/pacer.ts";
import { parseEntry } from "./entries.ts";

const MAX_SUMMARY_LENGTH = 32_000;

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

/** The turn that this request's prompt started, or steered. */
export async function turnOfRequest(
  log: LogTable,
  { key, details }: SessionRecord,
  origin: string,
): Promise<TurnRow | undefined> {
  const [, steered] = details.steeredBy?.findLast(([each]) => each === origin) ?? [];
  return steered === undefined ? log.turnFrom(key, origin) : (await log.turns(key, steered))[0];
}

/** The answer to a request whose prompt is in this turn. Undefined while that runs. */
export async function answerTo(
  log: LogTable,
  key: number,
  turn: TurnRow,
  origin: string,
): Promise<Outcome | undefined> {
  const { result, error } = (await outcomeOf(log, key, turn)) ?? {};
  if (!result) return error && { error };
  return {
    result:
      turn.origin === origin ? result : withGatewayMeta(result, { ...gatewayMetaOf(result), steered: true }),
  };
}

/** How a turn ended. Undefined while it runs. */
async function outcomeOf(log: LogTable, key: number, { lastSeq }: TurnRow): Promise<Outcome | undefined> {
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

/** What the agent said in each of the last turns after its last tool call, which is mostly its summary. Nothing hidden. */
export async function lastWords(
  log: LogTable,
  { id, key, turns, head }: SessionRecord,
  count = 1,
): Promise<string> {
  const summaries: string[] = [];
  for (const { firstSeq, lastSeq } of await log.turns(key, turns - count + 1, turns)) {
    let [text, isStale] = ["", false];
    for await (const { entries } of log.pages(key, firstSeq, lastSeq ?? head)) {
      for (const { params } of entries.filter((entry) => /^[un]/.test(entry)).map(parseEntry)) {
        const { sessionUpdate, content } = fieldsOf<SessionUpdate>(params.sessionId === id && params.update);
        const said = sessionUpdate === "agent_message_chunk" ? fieldsOf(content).text : undefined;
        if (sessionUpdate === "tool_call") isStale = true;
        if (typeof said !== "string" || (isStale && said.trim() === "")) continue;
        if (isStale || text.length < MAX_SUMMARY_LENGTH) text = (isStale ? "" : text) + said;
        isStale = false;
      }
    }
    summaries.push(text.trim());
  }
  return summaries.filter(Boolean).join("\n\n");
}
