import type { AgentChatClient } from "../../client/index.ts";
import { oneLine, plain, seconds } from "../terminal.ts";
import type { Result } from "./conversation.ts";

const MARKS: Record<string, string> = { completed: "✓", failed: "✗" };

/** The reply goes to stdout and all else to stderr, so that a pipe gets the reply alone. */
export function showLive(client: AgentChatClient): void {
  const shown = new Map<string, string>();
  let isMidLine = false;
  const endLine = () => {
    if (isMidLine) process.stdout.write("\n");
    isMidLine = false;
  };
  client.on("text_delta", ({ delta, replayed }) => {
    if (replayed) return;
    process.stdout.write(plain(delta));
    isMidLine = !delta.endsWith("\n");
  });
  client.on("tool_update", ({ toolCall: { id, title, name, status }, replayed }) => {
    const mark = MARKS[status] ?? "•";
    if (replayed || shown.get(id) === mark) return;
    shown.set(id, mark);
    endLine();
    console.error(`${mark} ${oneLine(title || name)}`);
  });
  client.on("connection", ({ state }) => {
    endLine();
    if (state === "reconnecting") console.error("The connection was lost. Reconnecting…");
  });
  client.on("turn_completed", endLine);
}

export function endingOf({ agent, sessionId, stopReason, durationMs, error }: Result): string {
  const ending = error
    ? `${error.message} (${error.code})`
    : `${agent}: ${stopReason} in ${seconds(durationMs)}.`;
  const canGoOn = sessionId !== undefined && error?.code !== "session_not_found";
  return plain(canGoOn ? `${ending}\nGo on with --session ${sessionId}` : ending);
}
