import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Pairing } from "../../routes/rpc/pairing.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function streamOf(client) {
  const connection = { state: "initialized", close: () => Object.assign(connection, { state: "closed" }) };
  return { client, connection, isOpen: false, lastId: 0 };
}

/** Plays `[time, step, client]` entries. Gives whose stream each got, or why it was refused. */
async function play(steps, pairing = new Pairing()) {
  const send = {
    initialize: (client) => pairing.initialize(() => streamOf(client)),
    message: () => pairing.current(),
    get: async () => {
      const stream = await pairing.forGet(false);
      return stream && Object.assign(stream, { isOpen: true });
    },
  };
  const outcomes = steps.map(([time, step, client]) =>
    new Promise((resolve) => setTimeout(resolve, time))
      .then(() => send[step](client))
      .then(
        (stream) => stream?.client,
        (error) => error.reason,
      ),
  );
  await vi.runAllTimersAsync();
  return Promise.all(outcomes);
}

const starts = (client, time) => [
  [time, "get"],
  [time + 5, "initialize", client],
];
const REFUSED = "connection_in_use";

test.each([-1500, -200, -5, 5, 200, 1500])(
  "a GET is paired with an initialize that is %i ms from it",
  async (offset) => {
    const steps = [
      [2000, "get"],
      [2000 + offset, "initialize", "ann"],
    ];
    expect(await play(steps)).toEqual(["ann", "ann"]);
  },
);

test("a GET with no initialize near it gets no stream", async () => {
  const steps = [
    [0, "initialize", "ann"],
    [2500, "get"],
  ];
  expect(await play(steps)).toEqual(["ann", undefined]);
});

test("a GET takes its own initialize, not that of a client which uses its issued id", async () => {
  expect(await play([[0, "initialize", "named"], ...starts("ann", 100)])).toEqual(["named", "ann", "ann"]);
});

test("a second client is refused, and the first keeps its stream through the second's DELETE", async () => {
  const pairing = new Pairing();
  expect(await play([...starts("ann", 0), ...starts("bob", 500)], pairing)).toEqual([
    "ann",
    "ann",
    REFUSED,
    REFUSED,
  ]);
  await Promise.all([pairing.leave(), vi.runAllTimersAsync()]);
  expect((await pairing.current()).client).toBe("ann");
});

test("two clients that start together are both refused, and the next one is served", async () => {
  const outcomes = await play([...starts("ann", 0), ...starts("bob", 2), ...starts("cy", 1200)]);
  expect(outcomes).toEqual([REFUSED, REFUSED, REFUSED, REFUSED, "cy", "cy"]);
});

test("a client whose stream dropped gets its connection back, until a new client takes its place", async () => {
  const pairing = new Pairing();
  await play(starts("ann", 0), pairing);
  const ann = Object.assign(await pairing.current(), { isOpen: false });
  expect(await pairing.forGet(true)).toBe(ann);
  expect(await play(starts("bob", 0), pairing)).toEqual(["bob", "bob"]);
  expect(ann.connection.state).toBe("closed");
});

test.each([1020, 1045])(
  "a client whose GET came at the end of a conflict's pause is told why, with its initialize at %i ms",
  async (time) => {
    const late = [
      [1030, "get"],
      [time, "initialize", "cy"],
      [1050, "message"],
    ];
    const outcomes = await play([...starts("ann", 0), ...starts("bob", 10), ...late]);
    expect(outcomes.slice(-3)).toEqual([REFUSED, "cy", REFUSED]);
  },
);
