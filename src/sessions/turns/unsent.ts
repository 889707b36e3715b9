import { isDeepStrictEqual } from "node:util";
import type { SessionUpdate } from "@agentclientprotocol/sdk";
import { fieldsOf, type Params } from "../../rpc/message.ts";
import type { LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import { parseEntry } from "../log/entries.ts";

const SIGNS_OF_WORK = new Set<unknown>(["agent_message_chunk", "agent_thought_chunk", "tool_call", "plan"]);
const BEFORE =
  "[The user sent what follows earlier. Its turn failed or was cancelled at the start, so you may not have seen it.]\n";
const AFTER = "\n[That was the earlier message. The user's new message follows, and has the last word.]\n\n";

/** The blocks that tell an agent of the prompts which the log has, and it may not. One that is being sent again is left out. */
export async function unsentPrompts(
  log: LogTable,
  { key, details }: SessionRecord,
  next: Params[],
): Promise<Params[]> {
  const prompts: Params[][] = [];
  for (const number of details.unsentTurns ?? []) {
    const [turn] = await log.turns(key, number);
    const prompt = turn && (await unansweredPromptOf(log, key, turn));
    // The earlier ones went with that prompt, which has arrived.
    if (turn && !prompt) prompts.length = 0;
    if (prompt?.length && ![next, ...prompts].some((other) => isDeepStrictEqual(other, prompt)))
      prompts.push(prompt);
  }
  return prompts.flatMap((prompt) => [
    { type: "text", text: BEFORE },
    ...prompt,
    { type: "text", text: AFTER },
  ]);
}

/** Undefined if the agent has begun to work on it. */
async function unansweredPromptOf(log: LogTable, key: number, turn: TurnRow): Promise<Params[] | undefined> {
  const prompt: Params[] = [];
  for await (const { entries } of log.pages(key, turn.firstSeq, turn.lastSeq ?? 0)) {
    for (const entry of entries) {
      const { sessionUpdate, content } = fieldsOf<SessionUpdate>(parseEntry(entry).params.update);
      if (SIGNS_OF_WORK.has(sessionUpdate)) return undefined;
      // An agent can send a user's chunk too, which no gate has checked.
      if (/^h?p/.test(entry)) prompt.push(fieldsOf(content));
    }
  }
  return prompt;
}
