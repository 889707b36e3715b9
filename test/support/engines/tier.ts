import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ENGINE, IS_PODMAN } from "./engine.ts";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/** Every suite takes the same way to a container, and a pod is slow to start, so these engines run fewer. */
const SOME_SUITES = {
  podman: ["environments/every-backend"],
  kubernetes: [
    "environments/every-backend",
    "environments/confinement",
    "environments/neighbours",
    "checkouts/environment",
    "egress/network.slow",
    "agents/model-key.slow",
    "cli/shell-and-forward.slow",
  ],
};

/** The tests that run beside an engine: test/engines, but for files named after another, and suites of `describeUnder`. */
export function engineProject() {
  const name = IS_PODMAN ? "podman" : ENGINE;
  const others = ["docker", "podman", "kubernetes"].filter((engine) => engine !== name);
  const some = process.env.ALL_SUITES ? undefined : SOME_SUITES[name];
  const shared = some?.map((suite) => `test/${suite}.test.ts`) ?? filesWithSandboxSuites();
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
