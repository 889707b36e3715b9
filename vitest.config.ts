import { defineConfig } from "vitest/config";
import { ENGINE } from "./test/support/engines/engine.ts";
import { engineProject } from "./test/support/engines/tier.ts";

const SLOW = "test/*/*.slow.test.ts";
const ENGINES = "test/engines/**";

export default defineConfig({
  test: {
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // One more than CI's cores, since tests also wait for timers.
    maxWorkers: 3,
    // A worker keeps its modules, its shared gateway and its browser from one file to the next.
    isolate: false,
    setupFiles: ["test/support/setup.ts"],
    projects: ENGINE
      ? [{ extends: true, test: engineProject() }]
      : [
          { extends: true, test: { name: "quick", include: ["test/*/*.test.ts"], exclude: [SLOW, ENGINES] } },
          { extends: true, test: { name: "slow", include: [SLOW], exclude: [ENGINES] } },
        ],
  },
});
