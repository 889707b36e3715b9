import { Transcript } from "../../client/chat/transcript.ts";
import type { Replay, Turn } from "../../client/index.ts";

export { mergeToolCall } from "../../client/chat/tool-call.ts";

/** A page of history from the REST API, as the turns that a connected client would show. */
export function turnsOf(page: Replay, sessionId: string): readonly Turn[] {
  const transcript = new Transcript();
  for (const { method, params } of page.turns.flatMap(({ messages }) => messages))
    if (params.sessionId === sessionId) transcript.apply(method, params);
  return transcript.turns;
}
