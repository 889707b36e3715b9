import { beforeEach, describe } from "vitest";
import { chooseBackend } from "../../src/environments/backends.ts";

type Backend = "bubblewrap" | "landlock";

/** Runs these tests under a backend. Where it is missing they are skipped with the reason, but never in CI. */
export function describeUnder(backend: Backend, tests: (sandbox: Backend) => void): void {
  describe(`under ${backend}`, () => {
    beforeEach(({ skip }) =>
      chooseBackend(backend).then(
        () => {},
        (error) => {
          if (process.env.CI) throw error;
          console.warn(`Skipped: ${error.message}`);
          skip();
        },
      ),
    );
    tests(backend);
  });
}

export function describeUnderEachSandbox(tests: (sandbox: Backend) => void): void {
  describeUnder("bubblewrap", tests);
  describeUnder("landlock", tests);
}
