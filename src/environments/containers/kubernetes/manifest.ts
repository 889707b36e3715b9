import type {
  V1Affinity,
  V1OwnerReference,
  V1Pod,
  V1PodSecurityContext,
  V1ResourceRequirements,
} from "@kubernetes/client-node";
import type { ContainerSpec } from "../engine.ts";
import { NAME_LABEL, type Template } from "./template.ts";
import type { PodMounts } from "./volumes.ts";

export const CONTAINER_NAME = "agent";

const UNITS: Record<string, number> = {
  ...{ "": 1, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12 },
  ...{ Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 },
};

/** What all of one gateway's pods have in common. */
export interface PodSettings {
  template: Template;
  runtime?: string;
  /** The gateway's own pod, if it is in the same namespace. */
  owner?: V1Pod;
}

/** A pod that meets the `restricted` standard, unless the gateway is root or a volume is of a kind that it forbids. */
export function manifestOf(spec: ContainerSpec, mounts: PodMounts, settings: PodSettings): V1Pod {
  const { metadata, spec: given } = settings.template;
  const [container] = given.containers;
  const resources = resourcesOf(spec.limits, container?.resources);
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      name: spec.name,
      labels: { ...metadata.labels, ...spec.labels, [NAME_LABEL]: "acp-gateway-agent" },
      annotations: metadata.annotations,
      ownerReferences: ownersOf(settings.owner),
    },
    spec: {
      ...given,
      runtimeClassName: settings.runtime ?? given.runtimeClassName,
      affinity: mounts.node ? pinned(given.affinity, mounts.node) : given.affinity,
      restartPolicy: "Never",
      terminationGracePeriodSeconds: 1,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      // The gateway's proxy looks up names. A program that tries by itself then fails at once, and not after a timeout.
      dnsPolicy: "None",
      dnsConfig: { nameservers: ["127.0.0.1"] },
      securityContext: securityOf(settings),
      volumes: [
        ...mounts.volumes,
        { name: "gateway-shm", emptyDir: { medium: "Memory", sizeLimit: resources.limits?.memory } },
      ],
      containers: [
        {
          name: CONTAINER_NAME,
          image: spec.image,
          imagePullPolicy: container?.imagePullPolicy,
          command: spec.command.map(literal),
          workingDir: "/",
          env: Object.entries(spec.variables).map(([name, value]) => ({ name, value: literal(value) })),
          resources,
          volumeMounts: [...mounts.volumeMounts, { name: "gateway-shm", mountPath: "/dev/shm" }],
          // The status then has the end of the output, so the gateway needs no right to read logs.
          terminationMessagePolicy: "FallbackToLogsOnError",
          securityContext: {
            allowPrivilegeEscalation: false,
            capabilities: { drop: ["ALL"] },
            readOnlyRootFilesystem: true,
          },
        },
      ],
    },
  };
}

/** Kubernetes then removes the pods of a gateway whose own pod is gone. */
function ownersOf(pod: V1Pod | undefined): V1OwnerReference[] | undefined {
  const { name, uid } = pod?.metadata ?? {};
  // `kubectl drain` refuses a pod that has no controller.
  return name && uid ? [{ apiVersion: "v1", kind: "Pod", name, uid, controller: true }] : undefined;
}

/** It has no fsGroup, for which the kubelet would go through all files of the shared volumes. */
function securityOf({ template, owner }: PodSettings): V1PodSecurityContext {
  const { fsGroup, supplementalGroups = [], seLinuxOptions } = owner?.spec?.securityContext ?? {};
  return {
    runAsUser: process.getuid?.(),
    runAsGroup: process.getgid?.(),
    runAsNonRoot: process.getuid?.() !== 0,
    supplementalGroups: fsGroup === undefined ? supplementalGroups : [fsGroup, ...supplementalGroups],
    seLinuxOptions,
    seccompProfile: { type: "RuntimeDefault" },
    ...template.spec.securityContext,
  };
}

/** A pod requests all of its limits, unless the template asks for less. The template's limits are defaults. */
function resourcesOf(
  { memory, cpus }: ContainerSpec["limits"],
  given: V1ResourceRequirements = {},
): V1ResourceRequirements {
  const limits: Record<string, string> = {
    ...given.limits,
    ...(memory && { memory: String(Math.ceil(memory)) }),
    ...(cpus && { cpu: `${Math.ceil(cpus * 1000)}m` }),
  };
  const requests = { ...limits };
  for (const [name, request] of Object.entries(given.requests ?? {})) {
    const isAboveLimit = amountOf(request) > amountOf(limits[name]);
    if (!isAboveLimit) requests[name] = request;
  }
  return { limits, requests };
}

/** Reads a quantity such as `512Mi`. Anything else is NaN. */
function amountOf(quantity = ""): number {
  const [, number, unit = ""] = /^([\d.]+)([a-zA-Z]*)$/.exec(quantity) ?? [];
  return Number(number) * Number(UNITS[unit]);
}

function pinned(affinity: V1Affinity | undefined, node: string): V1Affinity {
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [
    {},
  ];
  const onNode = { key: "metadata.name", operator: "In", values: [node] };
  const nodeSelectorTerms = terms.map((term) => ({
    ...term,
    matchFields: [...(term.matchFields ?? []), onNode],
  }));
  return {
    ...affinity,
    nodeAffinity: {
      ...affinity?.nodeAffinity,
      requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms },
    },
  };
}

/** Kubernetes would expand `$(NAME)`, and halve `$$`. */
function literal(text: string): string {
  return text.replaceAll("$", () => "$$");
}
