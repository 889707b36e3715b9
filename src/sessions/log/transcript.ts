import type { ContentBlock, SessionUpdate } from "@agentclientprotocol/sdk";
import { fieldsOf, stringOf } from "../../rpc/message.ts";
import type { LogTable } from "../../store/tables/log.ts";
import { parseEntry } from "./entries.ts";

const MAX_CHARACTERS = 32_000;
const MAX_ENTRIES = 20_000;
const SPEAKERS = new Map<unknown, string>([
  ["user_message_chunk", "User"],
  ["agent_message_chunk", "Assistant"],
]);

/** The end of the conversation up to `lastSeq`, for an agent that has lost its own record of it. */
export async function transcript(log: LogTable, key: number, lastSeq: number): Promise<string> {
  const firstSeq = Math.max(1, lastSeq - MAX_ENTRIES);
  let text = "";
  let speaker: string | undefined;
  for await (const { entries } of log.pages(key, firstSeq, lastSeq)) {
    for (const entry of entries) {
      const update = fieldsOf<SessionUpdate>(parseEntry(entry).params.update);
      const next = SPEAKERS.get(update.sessionUpdate);
      if (update.sessionUpdate === "tool_call") text += `\n[Tool request: ${stringOf(update.title)}]\n`;
      if (!next) continue;
      if (next !== speaker) text += `\n\n${next}: `;
      speaker = next;
      const content = fieldsOf<ContentBlock>(update.content);
      text += typeof content.text === "string" ? content.text : `[${stringOf(content.uri ?? content.type)}]`;
    }
    text = text.slice(-MAX_CHARACTERS - 1);
  }
  const isCut = firstSeq > 1 || text.length > MAX_CHARACTERS;
  return (
    "This session was restarted and your own record of it is gone. Here is the conversation so far" +
    `${isCut ? ", less its beginning" : ""}. Do not answer it; the user's new message follows it.\n` +
    `<transcript>\n${text.trim()}\n</transcript>\n\n`
  );
}
