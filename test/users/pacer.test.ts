import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { ByteQuota } from "../../src/users/byte-quota.ts";
import { Pacer } from "../../src/users/pacer.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function queue(costs) {
  const pacer = new Pacer();
  const done = [];
  for (const [index, cost] of costs.entries()) pacer.run(() => pacer.spend(cost) ?? done.push(index));
  return done;
}

test("a user's work runs in order, a slice in each turn of the event loop", () => {
  const done = queue(Array(7).fill(100_000));
  expect(done).toEqual([0, 1, 2]);
  vi.runOnlyPendingTimers();
  expect(done).toEqual([0, 1, 2, 3, 4, 5]);
  vi.runOnlyPendingTimers();
  expect(done).toHaveLength(7);
});

test("after a message too large to slice, its user waits in proportion", () => {
  const done = queue([30_000_000, 1]);
  vi.advanceTimersByTime(299);
  expect(done).toEqual([0]);
  vi.advanceTimersByTime(1);
  expect(done).toEqual([0, 1]);
});

test("a full quota refuses what is large, leaves room for what is small, and forgets what is released", () => {
  const quota = new ByteQuota(2 ** 20, "things", "Drop some.");
  const all = quota.reserve(2 ** 20);
  expect(() => quota.reserve(20_000)).toThrow(
    "Your things fill the 1 MB that each user has for them. Drop some.",
  );
  quota.reserve(100).release();
  all.release();
  all.set(5);
  expect(quota.used).toBe(0);
});
