import { OWN_FOLDER } from "../../../src/environments/containers/installation.ts";
import { outsideCluster } from "./kubernetes.ts";

/** The `sandbox` of the engine that a script in .ci/engines runs beside these tests. Podman's is `docker`. */
export const ENGINE = process.env.TEST_ENGINE as "docker" | "kubernetes" | undefined;

export const IS_PODMAN = process.env.TEST_PODMAN !== undefined;

/** The images that .ci/engines/make-images builds. */
export const IMAGES = {
  /** A bare Debian. */
  plain: "localhost/acp-gateway-plain:1",
  /** With git, ssh, curl, procps, Python and PostgreSQL, but no Node. */
  project: "localhost/acp-gateway-project:1",
  noShell: "localhost/acp-gateway-no-shell:1",
  musl: "localhost/acp-gateway-musl:1",
};

/** How a shell in an environment names the gateway's Node. A container keeps it out of the image's way. */
export const NODE = (ENGINE ? OWN_FOLDER : "") + process.execPath;

/** The variables by which a gateway finds that engine. */
export const ENGINE_VARIABLES = {
  ...(ENGINE === "docker" && { DOCKER_HOST: process.env.DOCKER_HOST }),
  ...(ENGINE === "kubernetes" && { KUBECONFIG: process.env.KUBECONFIG }),
};

/** What a config with this `sandbox` needs besides. */
export function engineConfig(sandbox: string | undefined) {
  if (!ENGINE || sandbox !== ENGINE) return {};
  return { containers: { image: IMAGES.project }, ...(ENGINE === "kubernetes" && outsideCluster()) };
}
