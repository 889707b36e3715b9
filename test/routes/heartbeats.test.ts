import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { keepBeating } from "../../routes/heartbeats.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function open() {
  const stream = { beats: 0, beat: () => void stream.beats++ };
  return Object.assign(stream, { close: keepBeating(stream) });
}

test("every open stream beats once in 15 s, and a closed one never", () => {
  const streams = Array.from({ length: 1000 }, () => {
    vi.advanceTimersByTime(7);
    return open();
  });
  const [closed, kept] = [streams.slice(0, 300), streams.slice(300)];
  for (const stream of closed) stream.close();

  vi.advanceTimersByTime(15_000);

  expect(new Set(kept.map(({ beats }) => beats))).toEqual(new Set([1]));
  expect(new Set(closed.map(({ beats }) => beats))).toEqual(new Set([0]));
  for (const stream of kept) stream.close();
  expect(vi.getTimerCount()).toBe(0);
});

test("a stream that opens after the last one closed beats too", () => {
  open().close();
  const stream = open();

  vi.advanceTimersByTime(30_000);

  expect(stream.beats).toBe(2);
  stream.close();
});
