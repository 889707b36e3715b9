import { useEffect, useRef } from "react";
import type { Turn } from "../../client/index.ts";
import { textOf } from "../../client/wire.ts";
import { useApprovals } from "../api/approvals.ts";

const REGION = "announcements";
const READ_CHARACTERS = 500;
/** Time for a screen reader to take it. After that it would only be found a second time by one who reads the page. */
const KEPT_MS = 5000;

/** The live region, which tells a screen reader of each reply when it is complete, and of each new request. */
export function Announcer() {
  const { data: approvals } = useApprovals();
  const known = useRef<Set<string>>(undefined);
  useEffect(() => {
    if (!approvals) return;
    // Those that waited when the page was loaded are no news.
    known.current ??= new Set(approvals.map(({ id }) => id));
    for (const { id, agent, toolCall } of approvals) {
      if (!known.current.has(id)) announce(`${agent} asks for permission: ${textOf(toolCall.title) ?? ""}`);
      known.current.add(id);
    }
  }, [approvals]);
  return <div id={REGION} className="unseen" aria-live="polite" />;
}

export function announceReply(agent = "The agent", { parts, stopReason, error }: Turn): void {
  // An error is an alert already.
  if (error) return;
  const text = parts.findLast((part) => part.type === "text")?.text;
  if (stopReason === "cancelled") announce(`${agent} was stopped.`);
  else announce(text ? `${agent} replied: ${text}` : `${agent} has finished.`);
}

function announce(text: string): void {
  const line = document.createElement("p");
  line.textContent = text.length > READ_CHARACTERS ? `${text.slice(0, READ_CHARACTERS)}…` : text;
  document.getElementById(REGION)?.append(line);
  setTimeout(() => line.remove(), KEPT_MS);
}
