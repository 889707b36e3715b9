import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ENGINE, IS_PODMAN } from "./engine.ts";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/**
 * The tests that run beside an engine: test/engines, but for files named after another engine, and every suite
 * of `describeUnder`. Podman differs from Docker only in its API, so it runs less.
 */
export function engineProject() {
  const name = IS_PODMAN ? "podman" : ENGINE;
  const others = ["docker", "podman", "kubernetes"].filter((engine) => engine !== name);
  const shared = IS_PODMAN ? ["test/environments/every-backend.test.ts"] : filesWithSandboxSuites();
  return {
    name,
    include: ["test/engines/*.test.ts", ...shared],
    exclude: others.map((engine) => `test/engines/${engine}*`),
    setupFiles: ["test/support/engines/setup.ts"],
  };
}

function filesWithSandboxSuites() {
  const folders = readdirSync(join(ROOT, "test")).map((folder) => `test/${folder}`);
  return folders
    .flatMap((folder) => readdirSync(join(ROOT, folder)).map((name) => `${folder}/${name}`))
    .filter((file) => file.endsWith(".test.ts"))
    .filter((file) => readFileSync(join(ROOT, file), "utf8").includes("describeUnder"));
}
