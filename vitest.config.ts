import { defineConfig } from "vitest/config";

const SLOW = "test/*/*.slow.test.ts";

export default defineConfig({
  test: {
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // One more than CI's cores, since tests also wait for timers.
    maxWorkers: 3,
    // A worker keeps its modules, its shared gateway and its browser from one file to the next.
    isolate: false,
    setupFiles: ["test/support/setup.ts"],
    projects: [
      { extends: true, test: { name: "quick", include: ["test/*/*.test.ts"], exclude: [SLOW] } },
      { extends: true, test: { name: "slow", include: [SLOW] } },
    ],
  },
});
