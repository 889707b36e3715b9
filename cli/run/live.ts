import type { AgentChatClient } from "../../client/index.ts";
import type { RunResult } from "../../client/runs.ts";
import { progressLine } from "../checkouts/describe.ts";
import { oneLine, plain } from "../terminal.ts";
import { headingOf, outcomeLines } from "./outcome.ts";

const CLEAR_LINE = "\r\u001b[K";
const MARKS: Record<string, string> = { completed: "✓", failed: "✗" };

/** The reply goes to stdout and all else to stderr, so that a pipe gets the reply alone. */
export function showLive(client: AgentChatClient, isOwnTurn: () => boolean): void {
  const shown = new Map<string, string>();
  let isMidLine = false;
  const endLine = () => {
    if (isMidLine) process.stdout.write("\n");
    isMidLine = false;
  };
  client.on("text_delta", ({ delta, replayed }) => {
    if (replayed || !isOwnTurn()) return;
    process.stdout.write(plain(delta));
    isMidLine = !delta.endsWith("\n");
  });
  client.on("tool_update", ({ toolCall: { id, title, name, status, exitCode }, replayed }) => {
    const mark = MARKS[status] ?? "•";
    if (replayed || !isOwnTurn() || shown.get(id) === mark) return;
    shown.set(id, mark);
    endLine();
    console.error(`${mark} ${oneLine(title || name)}${exitCode ? ` (exit ${exitCode})` : ""}`);
  });
  client.on("connection", ({ state }) => {
    endLine();
    if (state === "reconnecting") console.error("The connection was lost. Reconnecting…");
  });
  client.on("turn_completed", endLine);
}

/** Says each step of making the checkout once. With a terminal to itself, it keeps the step's latest line below. */
export function showCheckout(client: AgentChatClient, { isAlone }: { isAlone: boolean }): void {
  const { stderr } = process;
  let step: string | undefined;
  let isMidLine = false;
  const stop = client.on("change", () => {
    const { agent, sessionId, checkoutProgress: progress } = client.snapshot;
    // A snapshot for each update of the turn would cost time for nothing.
    if (sessionId !== undefined && !progress) stop();
    if (isMidLine) stderr.write(CLEAR_LINE);
    if (progress && progress.step !== step)
      console.error(`${isAlone ? "" : `${agent}: `}${progressLine({ ...progress, text: undefined })}`);
    step = progress?.step;
    isMidLine = isAlone && stderr.isTTY && Boolean(progress?.text);
    if (isMidLine) stderr.write(oneLine(progress?.text ?? "").slice(0, stderr.columns - 1));
  });
}

export function endingOf(result: RunResult): string {
  const { sessionId, error, changes } = result;
  const lines = [
    ...outcomeLines(result),
    error ? `${error.message} (${error.code})` : `${headingOf(result)}.`,
  ];
  if (error?.code === "session_busy") lines.push("Add --when-busy queue to wait for a turn.");
  if (changes?.files.length) lines.push(`Read the patch with acp-gateway diff ${sessionId}`);
  if (sessionId !== undefined && error?.code !== "session_not_found")
    lines.push(`Go on with --session ${sessionId}`);
  return plain(lines.join("\n"));
}
