import { beforeEach, describe } from "vitest";
import { chooseBackend } from "../../src/environments/backends.ts";
import { ENGINE } from "./engines/engine.ts";

type LocalBackend = "bubblewrap" | "landlock";
type Tests = (sandbox: LocalBackend | NonNullable<typeof ENGINE>) => void;

export function describeUnderEachSandbox(tests: Tests): void {
  describeUnder("bubblewrap", tests);
  describeUnder("landlock", tests);
}

/** What holds under bubblewrap must hold in a container, so beside an engine its tests run under that instead. */
export function describeUnder(backend: LocalBackend, tests: Tests): void {
  const engine = ENGINE;
  if (engine && backend === "bubblewrap") describe(`under ${engine}`, () => tests(engine));
  else describeOnlyUnder(backend, tests);
}

/**
 * Runs these tests under a local backend, and never under an engine. Where it is missing they are skipped with the
 * reason, but never in CI.
 */
export function describeOnlyUnder(backend: LocalBackend, tests: Tests): void {
  describe.skipIf(ENGINE)(`under ${backend}`, () => {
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
