import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { Outbox } from "../../src/connections/outbox.ts";
import { onFault } from "../../src/faults.ts";
import { Refusal } from "../../src/rpc/errors.ts";
import { Share } from "../../src/users/shares.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const entriesFrom = (seq, count) => Array.from({ length: count }, (_, index) => `u{"n":${seq + index}}`);
const range = (seq, count) => ({ type: "span", session: 1, seq, count, replay: false });
const readAll = async (_session, first, last) => entriesFrom(first, last - first + 1);

/** An outbox with a sink that is full after each write while `isSlow`. */
function connect({ read = readAll, share = new Share() } = {}) {
  const client = { got: [], isSlow: false, hasEnded: false, dropped: [], readFailures: 0, share };
  client.outbox = new Outbox({ read }, share, {
    view: () => ({ extended: false }),
    onSend: () => 0,
    onUndeliverable: (reason) => client.dropped.push(reason),
    onReadFailed: () => client.readFailures++,
  });
  client.sink = {
    write(messages) {
      client.got.push(...messages.map((text) => (text[0] === "{" ? JSON.parse(text).params.n : text)));
      return !client.isSlow;
    },
    end: () => Object.assign(client, { hasEnded: true }),
  };
  client.outbox.open(client.sink);
  return client;
}

test("a slow reader gets updates and answers in order, and the updates wait as one place in the log", async () => {
  const client = connect();
  client.isSlow = true;
  for (let seq = 1; seq <= 1000; seq++) client.outbox.addRange(range(seq, 1), entriesFrom(seq, 1));
  client.outbox.addNote("answer");
  client.outbox.addRange(range(1001, 1), entriesFrom(1001, 1));
  expect(client.got).toEqual([1]);
  expect(client.outbox.waiting).toMatchObject([range(2, 999), { text: "answer" }, range(1001, 1)]);

  client.isSlow = false;
  client.outbox.drained(client.sink);
  await vi.runAllTimersAsync();
  expect(client.got).toEqual([...Array.from({ length: 1000 }, (_, index) => index + 1), "answer", 1001]);
  expect(client.share.outgoing.used).toBe(0);
});

test("while the log cannot be read, nothing overtakes the updates and the failure is told once", async () => {
  let isDown = true;
  const client = connect({
    read: (...range) => (isDown ? Promise.reject(new Refusal("storage_failed", "down")) : readAll(...range)),
  });
  client.outbox.addRange(range(1, 2));
  client.outbox.addNote("answer");
  await vi.advanceTimersByTimeAsync(10_000);
  expect(client).toMatchObject({ got: [], readFailures: 1, dropped: [] });

  isDown = false;
  await vi.advanceTimersByTimeAsync(500);
  expect(client.got).toEqual([1, 2, "answer"]);
});

test("the updates of a deleted session are skipped", async () => {
  const client = connect({ read: async () => [] });
  client.outbox.addRange(range(1, 50));
  client.outbox.addNote("answer");
  await vi.runAllTimersAsync();
  expect(client.got).toEqual(["answer"]);
});

test("a sink that throws is a fault that ends its own stream alone", () => {
  const faults = [];
  onTestFinished(onFault((stack) => faults.push(stack)));
  const share = new Share();
  const [broken, sound] = [connect({ share }), connect({ share })];
  broken.sink.write = () => {
    throw new Error("a broken sink");
  };
  for (const { outbox } of [broken, sound]) outbox.addRange(range(1, 1), entriesFrom(1, 1));
  expect(broken).toMatchObject({ hasEnded: true, dropped: ["cannot be written to"] });
  expect(sound).toMatchObject({ hasEnded: false, got: [1] });
  expect(faults).toEqual([expect.stringContaining("a broken sink")]);
});

test("a client that leaves its user's share unread is dropped, and the share comes back", () => {
  const client = connect();
  client.isSlow = true;
  const answer = "x".repeat(10 * 2 ** 20);
  for (let sent = 0; sent < 12; sent++) client.outbox.addNote(answer);
  expect(client.dropped).toEqual([]);
  client.outbox.addNote(answer);
  expect(client.dropped).toEqual(["does not read"]);

  client.outbox.close();
  expect(client.share.outgoing.used).toBeGreaterThan(0);
  vi.advanceTimersByTime(5000);
  expect(client.share.outgoing.used).toBe(0);
});
