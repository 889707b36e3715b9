import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { PlanEntry } from "@agentclientprotocol/sdk";
import { say, type Turn } from "./turn.ts";

const STEPS = ["Find the cause", "Mend `average`", "Explain the change"];

const BEFORE = `export function average(values: number[]): number {
  return values.reduce((sum, value) => sum + value) / values.length;
}
`;

const AFTER = `export function average(values: number[]): number {
  if (values.length === 0) return 0;
  return values.reduce((sum, value) => sum + value) / values.length;
}
`;

const EXPLANATION = `## What changed

\`average\` now handles an **empty list**:

\`\`\`ts
average([]); // 0, where it threw a TypeError
average([2, 4]); // 3
\`\`\`

- Other lists give the same result as before.
- This is a demonstration, so no file was touched.
`;

/** One of each thing that a chat UI has to draw, at a pace that shows the streaming. */
export async function showcase(turn: Turn): Promise<void> {
  const toolCallId = `showcase-${turn.number}`;
  const path = join(turn.cwd, "src", "average.ts");
  const thought = "With no first value, reduce throws on an empty list. A guard is the smallest fix.";

  await turn.send({ sessionUpdate: "agent_thought_chunk", content: { type: "text", text: thought } });
  await turn.send({ sessionUpdate: "plan", entries: plan(1) });
  await type(turn, "The crash comes from calling `reduce` on an empty list. I will add a guard.\n\n");
  await turn.send({
    sessionUpdate: "tool_call",
    toolCallId,
    title: "Edit src/average.ts",
    kind: "edit",
    status: "in_progress",
    locations: [{ path, line: 2 }],
    rawInput: { path },
  });
  await turn.send({
    sessionUpdate: "tool_call_update",
    toolCallId,
    status: "completed",
    content: [{ type: "diff", path, oldText: BEFORE, newText: AFTER }],
  });
  await turn.send({ sessionUpdate: "plan", entries: plan(2) });
  await type(turn, EXPLANATION);
  await turn.send({ sessionUpdate: "plan", entries: plan(3) });
  await turn.send({ sessionUpdate: "usage_update", used: 1200 * turn.number, size: 200_000 });
}

function plan(done: number): PlanEntry[] {
  return STEPS.map((content, index) => ({
    content,
    priority: "medium",
    status: index < done ? "completed" : index === done ? "in_progress" : "pending",
  }));
}

async function type(turn: Turn, text: string): Promise<void> {
  for (const word of text.split(/(?<= )/)) {
    await say(turn, word);
    await setTimeout(10);
  }
}
