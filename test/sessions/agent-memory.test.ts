import { expect, test } from "vitest";
import { AgentMemory, firstMemory } from "../../src/sessions/binding/agent-memory.ts";

function remembering(details) {
  const saves = [];
  const memory = new AgentMemory({ details }, (change) => {
    saves.push(change);
    Object.assign(details, change);
  });
  return { memory, details, saves };
}

const EVENTS = {
  prompt: (memory) => memory.prompted(),
  "prompt that is not sent": (memory) => memory.prompted()(),
  restore: (memory) => memory.opened("a", true),
  "fresh start": (memory) => memory.opened("a", false),
  "failed restore": (memory) => memory.restoreFailed(),
};

test.each([
  ["empty", "prompt", "whole"],
  ["whole", "prompt", "whole"],
  ["lost", "prompt", "whole"],
  ["empty", "prompt that is not sent", "empty"],
  ["whole", "prompt that is not sent", "whole"],
  ["lost", "prompt that is not sent", "lost"],
  ["empty", "restore", "empty"],
  ["whole", "restore", "whole"],
  ["lost", "restore", "lost"],
  ["empty", "fresh start", "empty"],
  ["whole", "fresh start", "lost"],
  ["lost", "fresh start", "lost"],
  ["whole", "failed restore", "lost"],
])("from %s, a %s leads to %s", (from, event, to) => {
  const { memory, details } = remembering({ memory: from, agentSessionId: "a" });
  EVENTS[event](memory);
  expect(details.memory).toBe(to);
  expect(memory.isLost).toBe(to === "lost");
  expect(memory.restorableId).toBe(to === "whole" ? "a" : undefined);
});

test("a prompt to an agent that knows the conversation stores nothing", () => {
  const { memory, saves } = remembering({ memory: "whole" });
  memory.prompted();
  expect(saves).toEqual([]);
});

test("instructions are sent again after a fresh start, and not after a restore", () => {
  const { memory, details } = remembering({ memory: "whole" });
  memory.instructed("digest");
  memory.opened("a", true);
  expect(details.prefaced).toBe("digest");
  memory.opened("b", false);
  expect(details.prefaced).toBeUndefined();
});

test("a session that the agent has only named can be deleted, and the earlier one is still restored", () => {
  const { memory, details } = remembering({ memory: "whole", agentSessionId: "a" });
  memory.named("b", true);
  memory.named("b", true);
  expect(details.agentRecords).toEqual(["a", "b"]);
  expect(memory.restorableId).toBe("a");
});

test("only the latest 100 records are kept, and none of an agent that cannot delete them", () => {
  const { memory, details } = remembering({ memory: "empty" });
  const ids = Array.from({ length: 101 }, (_, index) => String(index));
  for (const id of ids) memory.named(id, true);
  expect(details.agentRecords).toEqual(ids.slice(1));
  memory.named("last", false);
  expect(details.agentRecords).toEqual([]);
});

test("a fork has its source's memory, but in a copy of a checkout it needs a transcript", () => {
  const details = { memory: "whole", prefaced: "digest", agentSessionId: "a" };
  expect(firstMemory()).toEqual({ memory: "empty" });
  expect(firstMemory({ details, turns: 1 })).toEqual({ memory: "whole", prefaced: "digest" });
  expect(firstMemory({ details, turns: 1, checkout: {} }).memory).toBe("lost");
  expect(firstMemory({ details, turns: 0, checkout: {} }).memory).toBe("empty");
});
