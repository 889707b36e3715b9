import { once } from "node:events";
import { join } from "node:path";
import type { PermissionOption, ToolCall } from "@agentclientprotocol/sdk";
import { showcase } from "./showcase.ts";
import { say, type Turn } from "./turn.ts";

const QUOTED_CHARACTERS = 200;

const OPTIONS: PermissionOption[] = [
  { optionId: "allow", kind: "allow_once", name: "Allow" },
  { optionId: "always", kind: "allow_always", name: "Always allow" },
  { optionId: "reject", kind: "reject_once", name: "Reject" },
];

/** A trigger word anywhere in the prompt chooses the script. */
export function playTurn(turn: Turn): Promise<void> {
  if (turn.text.includes("trigger-permission")) return askPermission(turn);
  if (turn.text.includes("trigger-cancel")) return waitForCancel(turn);
  if (turn.text.includes("trigger-showcase")) return showcase(turn);
  return reply(turn);
}

export function shorten(text: string): string {
  if (text.length <= QUOTED_CHARACTERS) return text;
  // The cut may fall inside a surrogate pair.
  return `${text.slice(0, QUOTED_CHARACTERS).replace(/\p{Surrogate}$/u, "")}…`;
}

async function reply(turn: Turn): Promise<void> {
  const toolCallId = `count-${turn.number}`;
  await say(turn, "You said: ", `"${shorten(turn.text)}"`, "\n\n");
  await turn.send({
    sessionUpdate: "tool_call",
    toolCallId,
    title: "Count the prompt's characters",
    kind: "think",
    status: "in_progress",
  });
  await turn.send({
    sessionUpdate: "tool_call_update",
    toolCallId,
    status: "completed",
    content: [{ type: "content", content: { type: "text", text: `${turn.text.length} characters` } }],
  });
  await say(turn, `That was turn ${turn.number}.`);
}

async function askPermission(turn: Turn): Promise<void> {
  const path = join(turn.cwd, "notes.txt");
  const toolCall: ToolCall = {
    toolCallId: `edit-${turn.number}`,
    title: "Edit notes.txt",
    kind: "edit",
    status: "pending",
    locations: [{ path }],
    content: [{ type: "diff", path, oldText: "draft\n", newText: "final\n" }],
  };
  await turn.send({ sessionUpdate: "tool_call", ...toolCall });
  const { outcome } = await Promise.race([turn.ask({ toolCall, options: OPTIONS }), cancellation(turn)]);

  const chosen = OPTIONS.find(
    ({ optionId }) => outcome.outcome === "selected" && outcome.optionId === optionId,
  );
  const allowed = chosen?.kind.startsWith("allow") ?? false;
  const status = allowed ? "completed" : "failed";
  await turn.send({ sessionUpdate: "tool_call_update", toolCallId: toolCall.toolCallId, status });
  if (outcome.outcome === "cancelled") return say(turn, "Permission cancelled.");
  await say(turn, allowed ? "Permission allowed." : "Permission rejected.");
}

async function waitForCancel(turn: Turn): Promise<void> {
  await say(turn, "Working until ", "you cancel…");
  await cancellation(turn);
}

async function cancellation({ signal }: Turn): Promise<never> {
  if (!signal.aborted) await once(signal, "abort");
  throw signal.reason;
}
