import { z } from "zod";
import { trimmed } from "./values.ts";

export const imageName = trimmed.refine(
  (name) => /^[a-z0-9][\w.:/@-]*$/i.test(name) && !name.includes("://"),
  "write an image as you would for docker run, such as registry.example.com/team/app-dev:1",
);

export const containersSchema = z.strictObject({
  /** For sessions whose repository names no image. */
  image: imageName.default("debian:trixie"),
  /** Docker's name for a runtime such as gVisor's, or a RuntimeClass in Kubernetes. */
  runtime: trimmed.optional(),
});

export const kubernetesSchema = z.strictObject({
  /** Default: the gateway's own. */
  namespace: trimmed.optional(),
  /** Merged into each pod. */
  podTemplate: z.record(z.string(), z.unknown()).default({}),
});
