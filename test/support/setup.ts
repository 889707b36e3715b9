import { inWorker } from "./vitest-worker.ts";

// Runs before each test file. Naming the fixture is what starts it.
inWorker.beforeAll(({ worker: _ }) => {});
