import { expect, test } from "vitest";
import { emptyAfter, ReplayBuffer } from "../../src/streams/replay-buffer.ts";
import { ByteQuota } from "../../src/users/byte-quota.ts";

const range = (session, seq, count) => ({ type: "span", session, seq, count, replay: false });
const note = (text, answers) => ({ type: "note", text, answers });
const bufferOf = (snapshot = emptyAfter(0), bytes = 2 ** 30) =>
  new ReplayBuffer(snapshot, new ByteQuota(bytes, "tests", "").reserve());

/** One line for each event id that the items take. */
function eventsOf(items) {
  return items.flatMap(({ id, type, text, session, seq, count }) =>
    type === "note"
      ? `${id}: ${text}`
      : Array.from({ length: count }, (_, index) => `${id + index}: session ${session}, seq ${seq + index}`),
  );
}

function filled() {
  const buffer = bufferOf();
  const items = [range(1, 1, 3), range(1, 4, 2), note("answer", 7), range(2, 1, 2), range(1, 6, 1)];
  return { buffer, events: eventsOf(items.map((item) => ({ ...item, id: buffer.add(item) }))) };
}

test("from any position, and again from any earlier one, a client gets the same events under the same ids", () => {
  expect(filled().events).toHaveLength(9);
  for (let first = 0; first <= 9; first++) {
    for (let second = 0; second <= first; second++) {
      const { buffer, events } = filled();
      const again = buffer.rewind(first, []);
      expect(eventsOf(again)).toEqual(events.slice(first));
      const onceMore = buffer.rewind(second, again);
      expect(eventsOf(onceMore)).toEqual(events.slice(second));
      for (const item of onceMore) buffer.add(item);
      expect(buffer.add(note("next"))).toBe(10);
    }
  }
});

test("a position that it never issued cannot resume", () => {
  const { buffer } = filled();
  expect([0, 9, 10, Number.NaN].map((position) => buffer.canResume(position))).toEqual([
    true,
    true,
    false,
    false,
  ]);
});

test("short of memory it forgets the oldest, and names the answers that fell into the gap", () => {
  const buffer = bufferOf(emptyAfter(0), 250_000);
  for (const request of ["a", "b", "c", "d"]) buffer.add(note("x".repeat(100_000), request));
  expect([1, 2].map((position) => buffer.canResume(position))).toEqual([false, true]);
  expect(buffer.restart(1)).toEqual(["b", "c", "d"]);
  expect(buffer.add(note("after the gap"))).toBe(5);
  expect(eventsOf(buffer.rewind(1, []))).toEqual(["5: after the gap"]);
});

test("a snapshot resumes as far back as it is deep, and no further", () => {
  const { buffer, events } = filled();
  const restored = bufferOf(JSON.parse(JSON.stringify(buffer.snapshot(2))));
  expect([5, 6].map((position) => restored.canResume(position))).toEqual([false, true]);
  expect(eventsOf(restored.rewind(6, []))).toEqual(events.slice(6));
});
