import { onTestFinished } from "vitest";
import { chooseEngine } from "../../../src/environments/backends.ts";
import { scratch } from "../gateway.ts";
import { ENGINE, engineConfig } from "./engine.ts";

/** The backend of the engine that runs beside these tests, with a data folder of its own, until the test ends. */
export async function engineBackend(settings = {}) {
  const { containers, ...more } = engineConfig(ENGINE);
  const defaults = { dataDir: scratch(), isolationNeeded: false, kubernetes: { podTemplate: {} } };
  const backend = await chooseEngine(ENGINE, { ...defaults, ...containers, ...more, ...settings });
  onTestFinished(() => backend.close());
  return backend;
}
