import { ignore } from "../../async/waiting.ts";
import type { Backend, LocalBackend } from "../environment.ts";
import { removeTree } from "../run.ts";
import type { Engine, EngineSettings } from "./engine.ts";
import { ContainerEnvironment } from "./environment.ts";
import { Instance } from "./instance.ts";

/** Runs each environment as a container of this engine. Throws if that cannot mount the gateway's files. */
export async function containerBackend(
  engine: Engine,
  local: LocalBackend,
  { dataDir, image }: EngineSettings,
): Promise<Backend> {
  const instance = await Instance.of(dataDir, engine);
  await instance.sweep().catch(ignore);
  let failedAt = Number.NEGATIVE_INFINITY;
  const backend: Backend = {
    name: engine.name,
    isolatesNetwork: true,
    canMask: true,
    runsImages: true,
    local,
    makeTemp: () => instance.makeTemp(),
    async open(spec, hooks = {}) {
      const environment = new ContainerEnvironment({ ...spec, image: spec.image ?? image }, engine, instance);
      try {
        await environment.open(hooks);
        return environment;
      } catch (error) {
        failedAt = performance.now();
        await environment.kill();
        throw error;
      }
    },
    wasInterruptedSince: (time) => failedAt >= time,
    close: () => instance.close(),
  };
  await engine.prove?.((signal) => tryOne(backend, signal));
  // Only now, since a reload that is refused must change nothing.
  instance.engine = engine;
  return backend;
}

async function tryOne(backend: Backend, signal: AbortSignal): Promise<void> {
  const temp = await backend.makeTemp();
  try {
    const files = { own: [temp], write: [], read: [], hide: [], temp };
    const environment = await backend.open({ files, cwd: "/", variables: {} }, { signal });
    await environment.kill();
  } finally {
    await removeTree(temp);
  }
}
