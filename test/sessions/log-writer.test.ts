import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Deferred } from "../../src/async/waiting.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import { LogWriter } from "../../src/sessions/log/writer.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.runAllTimers().useRealTimers());

/** A writer on a table whose commits end when the test says so. */
function writing() {
  const log = {
    commits: [],
    heard: [],
    failures: [],
    record: { id: "s", head: 10, bytes: 0, turns: 0, details: {} },
  };
  const append = (_record, batch) => {
    const end = new Deferred();
    log.commits.push({ ...batch, end });
    return end.promise;
  };
  log.writer = new LogWriter({ append }, log.record, {
    committed: (head, entries) => log.heard.push([head, entries]),
    checkStorage() {},
    failed: (error) => log.failures.push(error.reason),
  });
  return log;
}

test("what comes together is one commit, what comes meanwhile is the next, and readers hear only after each", async () => {
  const { writer, commits, heard } = writing();
  writer.add("a");
  writer.add("b");
  await vi.runAllTimersAsync();
  writer.add("c");
  writer.add("d");
  const flushed = vi.fn();
  writer.flushed().then(flushed);
  await vi.runAllTimersAsync();
  expect(commits).toMatchObject([{ entries: ["a", "b"], lastSeq: 12 }]);
  expect({ heard, backlog: writer.backlog }).toEqual({ heard: [], backlog: 4 });

  commits[0].end.resolve(true);
  await vi.runAllTimersAsync();
  expect(heard).toEqual([[12, ["a", "b"]]]);
  expect(flushed).not.toHaveBeenCalled();

  commits[1].end.resolve(true);
  await vi.runAllTimersAsync();
  expect(heard[1]).toEqual([14, ["c", "d"]]);
  expect(flushed).toHaveBeenCalled();
  expect(writer).toMatchObject({ isIdle: true, backlog: 0 });
});

test.each([
  ["storage_failed", (end) => end.reject(new Refusal("storage_failed", "The disk is full."))],
  ["turn_interrupted", (end) => end.resolve(false)],
])("after a commit ends in %s, nothing later is written or heard", async (reason, fail) => {
  const { writer, commits, heard, failures } = writing();
  writer.add("a");
  await vi.runAllTimersAsync();
  writer.add("b");
  const flushed = expect(writer.flushed()).rejects.toMatchObject({ reason });
  fail(commits[0].end);
  await flushed;
  writer.add("c");
  await vi.runAllTimersAsync();
  expect({ commits: commits.length, heard, failures }).toEqual({ commits: 1, heard: [], failures: [reason] });
  await expect(writer.flushed()).rejects.toMatchObject({ reason });
});

test("a turn's row spans its entries, and is committed with them", async () => {
  const { writer, commits, record } = writing();
  const row = writer.startTurn("origin", {});
  writer.add("update");
  expect(record.state).toBe("running");
  writer.endTurn(row, { result: { stopReason: "end_turn" } });
  await vi.runAllTimersAsync();
  expect(commits).toHaveLength(1);
  expect(commits[0].turns.at(-1)).toEqual({ turn: 1, firstSeq: 11, lastSeq: 13, origin: "origin" });
  expect(record.state).toBe("idle");
});
