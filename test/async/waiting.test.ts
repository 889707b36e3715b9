import { getEventListeners } from "node:events";
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { Deadline, onAbort } from "../../src/async/waiting.ts";

beforeEach(() => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
});

test("a deadline aborts with the reason of whichever comes first, its time or its parent", () => {
  const parent = new AbortController();
  const [short, long] = [100, 200].map((time) => new Deadline(time, () => "late", parent.signal));
  vi.advanceTimersByTime(99);
  expect(short.signal.aborted).toBe(false);
  vi.advanceTimersByTime(1);
  parent.abort("left");
  vi.advanceTimersByTime(100);
  expect([short.signal.reason, long.signal.reason]).toEqual(["late", "left"]);
  expect(new Deadline(100, () => "late", parent.signal).signal.reason).toBe("left");
});

test("a deadline further off than a timer can wait does not pass at once", () => {
  const { signal } = new Deadline(2 ** 32, () => "late");
  vi.advanceTimersByTime(86_400_000);
  expect(signal.aborted).toBe(false);
});

test("what has left its scope holds no timer and no listener", () => {
  const { signal } = new AbortController();
  const held = () => [vi.getTimerCount(), getEventListeners(signal, "abort").length];
  {
    using _deadline = new Deadline(100, () => "late", signal);
    using _watch = onAbort(signal, () => {});
    expect(held()).toEqual([1, 2]);
  }
  expect(held()).toEqual([0, 0]);
});
