import { test } from "vitest";

/* Vitest runs many files in each of its workers, so what is costly to start can outlive a file. */

const cleanUps = [];

export function onWorkerEnd(cleanUp) {
  cleanUps.push(cleanUp);
}

/** Only a fixture is told when its worker ends. setup.ts puts this one to use. */
// biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's needs from this pattern
export const inWorker = test.extend("worker", { scope: "worker" }, ({}, { onCleanup }) =>
  onCleanup(() => Promise.all(cleanUps.map((cleanUp) => cleanUp()))),
);
