import { syncBuiltinESMExports } from "node:module";
import { onTestFinished, vi } from "vitest";

/**
 * Replaces a function of one of Node's modules until the test ends. The replacement gets the real one first.
 * `vi.mock` would miss the modules that an earlier file has loaded.
 */
export function replaceBuiltin(module, name, replacement) {
  const real = module[name];
  const spy = vi.spyOn(module, name).mockImplementation((...args) => replacement(real, ...args));
  syncBuiltinESMExports();
  onTestFinished(() => {
    spy.mockRestore();
    syncBuiltinESMExports();
  });
}
