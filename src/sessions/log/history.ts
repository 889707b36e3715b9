import type { ContentBlock, SessionUpdate } from "@agentclientprotocol/sdk";
import { GATEWAY } from "../../../client/methods.ts";
import type { Outcome } from "../../rpc/errors.ts";
import { lengthOf } from "../../rpc/limits.ts";
import { fieldsOf, gatewayMetaOf, stringOf, withGatewayMeta } from "../../rpc/message.ts";
import type { LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Pacer } from "../../users/pacer.ts";
import { parseEntry } from "./entries.ts";

const TRANSCRIPT_CHARACTERS = 32_000;
const TRANSCRIPT_ENTRIES = 20_000;
const SPEAKERS = new Map<unknown, string>([
  ["user_message_chunk", "User"],
  ["agent_message_chunk", "Assistant"],
]);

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
        if (isStale || text.length < TRANSCRIPT_CHARACTERS) text = (isStale ? "" : text) + said;
        isStale = false;
      }
    }
    summaries.push(text.trim());
  }
  return summaries.filter(Boolean).join("\n\n");
}

/** The end of the conversation up to `lastSeq`, for an agent that has lost its own record of it. */
export async function transcript(log: LogTable, key: number, lastSeq: number): Promise<string> {
  const firstSeq = Math.max(1, lastSeq - TRANSCRIPT_ENTRIES);
  let text = "";
  let speaker: string | undefined;
  const toolLines = new Map<unknown, string>();
  for await (const { entries } of log.pages(key, firstSeq, lastSeq)) {
    for (const entry of entries) {
      const update = fieldsOf<SessionUpdate>(parseEntry(entry).params.update);
      const next = SPEAKERS.get(update.sessionUpdate);
      if (update.toolCallId !== undefined && typeof update.title === "string") {
        // An agent may first title a command "Terminal", and name it only in an update.
        const earlier = update.sessionUpdate === "tool_call" ? undefined : toolLines.get(update.toolCallId);
        const line = `\n[Tool request: ${update.title}]\n`;
        text = earlier ? replaceLast(text, earlier, line) : text + line;
        toolLines.set(update.toolCallId, line);
      }
      if (!next) continue;
      if (next !== speaker) text += `\n\n${next}: `;
      speaker = next;
      const content = fieldsOf<ContentBlock>(update.content);
      text += typeof content.text === "string" ? content.text : `[${stringOf(content.uri ?? content.type)}]`;
    }
    text = text.slice(-TRANSCRIPT_CHARACTERS - 1);
  }
  const isCut = firstSeq > 1 || text.length > TRANSCRIPT_CHARACTERS;
  return (
    "This session was restarted and your own record of it is gone. Here is the conversation so far" +
    `${isCut ? ", less its beginning" : ""}. Do not answer it; the user's new message follows it.\n` +
    `<transcript>\n${text.trim()}\n</transcript>\n\n`
  );
}

function replaceLast(text: string, part: string, replacement: string): string {
  const at = text.lastIndexOf(part);
  return at < 0 ? text : text.slice(0, at) + replacement + text.slice(at + part.length);
}
