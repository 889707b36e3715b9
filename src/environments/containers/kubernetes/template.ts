import type { V1PodSpec } from "@kubernetes/client-node";
import { z } from "zod";

/* `kubernetes.podTemplate`. It takes only what cannot undo a pod's isolation, and any other key is an error. */

/** Kubernetes checks these values itself. */
const PASSED_ON = [
  "affinity",
  "hostUsers",
  "imagePullSecrets",
  "nodeName",
  "nodeSelector",
  "preemptionPolicy",
  "priorityClassName",
  "runtimeClassName",
  "schedulerName",
  "serviceAccountName",
  "tolerations",
  "topologySpreadConstraints",
] as const satisfies (keyof V1PodSpec)[];

/** The shipped NetworkPolicy selects the agents' pods by this label. */
export const NAME_LABEL = "app.kubernetes.io/name";

const WHY_NOT: Record<string, string> = {
  fsGroup: "Kubernetes would change the group of every user's files at each start. Use supplementalGroups",
  runAsUser: "pods run as the gateway's own account, which owns the files",
  runAsGroup: "pods run as the gateway's own account, which owns the files",
  image: "set containers.image, or a repository's image",
  env: "set an agent's or a repository's env",
  initContainers: "use a repository's start",
};

const strings = z.record(z.string(), z.string());
const amounts = z.record(z.string(), z.union([z.string(), z.number()]).transform(String));
const profile = z.looseObject({ type: z.enum(["RuntimeDefault", "Localhost"]) });
const passedOn = Object.fromEntries(PASSED_ON.map((key) => [key, z.custom().optional()])) as {
  [Key in (typeof PASSED_ON)[number]]: z.ZodOptional<z.ZodCustom<V1PodSpec[Key]>>;
};

const volume = z
  .looseObject({ name: z.string() })
  .refine(({ projected }) => !JSON.stringify(projected ?? "").includes("serviceAccountToken"), {
    error: "an agent may hold no token of the cluster",
  });

const container = only({
  name: z.string().optional(),
  imagePullPolicy: z.string().optional(),
  resources: only({ requests: amounts.optional(), limits: amounts.optional() }).optional(),
  volumeMounts: z
    .array(
      only({
        name: z.string(),
        mountPath: z.string().startsWith("/"),
        subPath: z.string().optional(),
        readOnly: z.boolean().optional(),
      }),
    )
    .optional(),
});

const templateSchema = only({
  metadata: only({
    labels: strings
      .refine((labels) => !(NAME_LABEL in labels), `the NetworkPolicy needs the gateway's own ${NAME_LABEL}`)
      .optional(),
    annotations: strings.optional(),
  }).prefault({}),
  spec: only({
    ...passedOn,
    securityContext: only({
      supplementalGroups: z.array(z.int()).optional(),
      seLinuxOptions: strings.optional(),
      seccompProfile: profile.optional(),
      appArmorProfile: profile.optional(),
    }).optional(),
    volumes: z.array(volume).default([]),
    containers: z.array(container).max(1, "a pod has one container. Use a repository's start").default([]),
  }).prefault({}),
});

export type Template = z.output<typeof templateSchema>;

export function readTemplate(podTemplate: unknown): Template {
  const { data, error } = templateSchema.safeParse(podTemplate);
  if (data) return data;
  const lines = error.issues.map(
    ({ path, message }) => `${["kubernetes.podTemplate", ...path].join(".")}: ${message}.`,
  );
  throw new Error(lines.join(" "));
}

function only<Shape extends z.ZodRawShape>(shape: Shape) {
  const usual = `the keys that can be set here are ${Object.keys(shape).join(", ")}`;
  return z.strictObject(shape, {
    error: (issue) => {
      if (issue.code !== "unrecognized_keys") return undefined;
      return `${issue.keys.join(" and ")} cannot be set: ${issue.keys.map((key) => WHY_NOT[key]).find(Boolean) ?? usual}`;
    },
  });
}
