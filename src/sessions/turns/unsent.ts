import { isDeepStrictEqual } from "node:util";
import type { SessionUpdate } from "@agentclientprotocol/sdk";
import { GATEWAY } from "../../../client/methods.ts";
import { fieldsOf, type Params, stringOf } from "../../rpc/message.ts";
import type { LogTable, TurnRow } from "../../store/tables/log.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import { parseEntry } from "../log/entries.ts";

const SIGNS_OF_WORK = new Set<unknown>(["agent_message_chunk", "agent_thought_chunk", "tool_call", "plan"]);
const BEFORE =
  "[The user sent what follows earlier. Its turn failed or was cancelled, so you may not have seen it. Do not repeat what you have done for it.]\n";
const AFTER = "\n[That was the earlier message. The user's new message follows, and has the last word.]\n\n";

/** The blocks that tell an agent of the prompts which the log has, and it may not. One that is being sent again is left out. */
export async function unsentPrompts(
  log: LogTable,
  { key, details }: SessionRecord,
  next: Params[],
): Promise<Params[]> {
  const unsent: Params[][] = [];
  for (const number of details.unsentTurns ?? []) {
    const [turn] = await log.turns(key, number);
    if (!turn) continue;
    const { prompts, hasArrived } = await promptsOf(log, key, turn);
    // The earlier ones went with the turn's first prompt, unless that was a command.
    if (hasArrived && !isSlashCommand(prompts[0])) unsent.length = 0;
    for (const prompt of prompts.slice(hasArrived ? 1 : 0)) {
      if (prompt.length > 0 && ![next, ...unsent].some((other) => isDeepStrictEqual(other, prompt)))
        unsent.push(prompt);
    }
  }
  return unsent.flatMap((prompt) => [
    { type: "text", text: BEFORE },
    ...prompt,
    { type: "text", text: AFTER },
  ]);
}

/** An agent knows one only at the start of a prompt, so nothing is put before it. */
export function isSlashCommand(prompt: Params[] = []): boolean {
  return stringOf(prompt[0]?.text ?? "").startsWith("/");
}

/**
 * The prompt that began a turn, then those that steered it. Only of the first can one tell that it has arrived:
 * an agent keeps a steering prompt for its next call of the model, and drops it if it is stopped before that.
 */
async function promptsOf(log: LogTable, key: number, turn: TurnRow) {
  const prompts: Params[][] = [[]];
  let hasWorked = false;
  for await (const { entries } of log.pages(key, turn.firstSeq, turn.lastSeq ?? 0)) {
    for (const entry of entries) {
      const { method, params } = parseEntry(entry);
      const { sessionUpdate, content } = fieldsOf<SessionUpdate>(params.update);
      hasWorked ||= SIGNS_OF_WORK.has(sessionUpdate);
      if (method === GATEWAY.steered) prompts.push([]);
      // An agent can send a user's chunk too, which no gate has checked.
      if (/^h?p/.test(entry)) prompts.at(-1)?.push(fieldsOf(content));
    }
  }
  return { prompts, hasArrived: hasWorked || prompts.length > 1 };
}
