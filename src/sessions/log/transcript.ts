import type { ContentBlock, SessionUpdate } from "@agentclientprotocol/sdk";
import { fieldsOf, stringOf } from "../../rpc/message.ts";
import type { LogTable } from "../../store/tables/log.ts";
import { parseEntry } from "./entries.ts";

const TRANSCRIPT_CHARACTERS = 32_000;
const TRANSCRIPT_ENTRIES = 20_000;
const TOOL_TITLE_CHARACTERS = 200;
const SPEAKERS = new Map<unknown, string>([
  ["user_message_chunk", "User"],
  ["agent_message_chunk", "Assistant"],
]);

/** A piece of a transcript. That of a tool call can change. */
interface Part {
  text: string;
}

/** The end of the conversation up to `lastSeq`, for an agent that has lost its own record of it. */
export async function transcript(log: LogTable, key: number, lastSeq: number): Promise<string> {
  const firstSeq = Math.max(1, lastSeq - TRANSCRIPT_ENTRIES);
  let parts: Part[] = [];
  let speaker: string | undefined;
  const toolCalls = new Map<unknown, Part>();
  for await (const { entries } of log.pages(key, firstSeq, lastSeq)) {
    for (const entry of entries) {
      const update = fieldsOf<SessionUpdate>(parseEntry(entry).params.update);
      const { sessionUpdate: kind, toolCallId, title } = update;
      if (kind === "tool_call") {
        const call = { text: toolLine(title) };
        toolCalls.set(toolCallId, call);
        parts.push(call);
      }
      // An agent may first title a command "Terminal", and name it only in an update.
      const updated = kind === "tool_call_update" && title != null && toolCalls.get(toolCallId);
      if (updated) updated.text = toolLine(title);
      const next = SPEAKERS.get(kind);
      if (!next) continue;
      if (next !== speaker) parts.push({ text: `\n\n${next}: ` });
      speaker = next;
      const { text, uri, type } = fieldsOf<ContentBlock>(update.content);
      parts.push({ text: typeof text === "string" ? text : `[${stringOf(uri ?? type)}]` });
    }
    parts = lastParts(parts);
  }
  const text = parts
    .map((part) => part.text)
    .join("")
    .slice(-TRANSCRIPT_CHARACTERS - 1);
  const isCut = firstSeq > 1 || text.length > TRANSCRIPT_CHARACTERS;
  return (
    "This session was restarted and your own record of it is gone. Here is the conversation so far" +
    `${isCut ? ", less its beginning" : ""}. Do not answer it; the user's new message follows it.\n` +
    `<transcript>\n${text.trim()}\n</transcript>\n\n`
  );
}

/** A title can be a whole script, which would push the conversation out. */
function toolLine(title: unknown): string {
  return `\n[Tool request: ${stringOf(title).slice(0, TOOL_TITLE_CHARACTERS)}]\n`;
}

/** As many as fill a transcript. */
function lastParts(parts: Part[]): Part[] {
  let length = 0;
  const first = parts.findLastIndex(({ text }) => {
    length += text.length;
    return length > TRANSCRIPT_CHARACTERS;
  });
  return parts.slice(Math.max(first, 0));
}
