import { setImmediate as settle } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { chore } from "../../src/async/chores.ts";
import { Deferred } from "../../src/async/waiting.ts";
import { onFault } from "../../src/faults.ts";

test("a chore never overlaps itself, and starts again after a fault, which is reported", async () => {
  const faults = [];
  onTestFinished(onFault((stack) => faults.push(stack)));
  const running = new Deferred();
  const work = vi.fn(() => running.promise);
  const start = chore(work);
  start(1);
  start(2);
  running.reject(new Error("it broke"));
  await settle();
  expect(faults).toEqual([expect.stringContaining("it broke")]);
  start(3);
  expect(work.mock.calls).toEqual([[1], [3]]);
});

test("a chore waits out its interval as that is now, unless the clock is set back", async () => {
  let interval = 100;
  const work = vi.fn(async () => {});
  const start = chore(work, () => interval);
  const startAt = async (...times) => {
    for (const now of times) await settle(start(now));
  };
  await startAt(1000, 1099, 1100);
  interval = 10;
  await startAt(1109, 1110, 500);
  expect(work.mock.calls).toEqual([[1000], [1100], [1110], [500]]);
});
