import type { CoreV1Event, V1ContainerState, V1Pod } from "@kubernetes/client-node";
import type { ContainerEnd } from "../engine.ts";
import { CONTAINER_NAME } from "./manifest.ts";

/* What Kubernetes says of a pod, in words for a user. */

const PULL_FIX =
  "Check its name, and that the nodes can pull it. For a private registry, set imagePullSecrets in kubernetes.podTemplate.";

export function isRunning(pod: V1Pod): boolean {
  return stateOf(pod).running !== undefined;
}

/** Its processes are gone, or were never started. */
export function hasEnded(pod: V1Pod): boolean {
  return stateOf(pod).terminated !== undefined || ["Succeeded", "Failed"].includes(pod.status?.phase ?? "");
}

/** From the last that was seen of it. */
export function endOf(pod: V1Pod | undefined, isDeleted: boolean): ContainerEnd {
  const { exitCode, reason, message = "" } = (pod && stateOf(pod).terminated) ?? {};
  const end = { exitCode, output: message };
  // `OOMKilled` may stand for a child that was killed long before, so these come first.
  const outside = (pod && disruptionOf(pod)) ?? (isDeleted && "its pod was deleted");
  if (outside) return { ...end, reason: outside };
  if (reason === "OOMKilled") return { ...end, isOutOfMemory: true, reason: "its pod ran out of memory" };
  return { ...end, reason: `its pod ended with code ${exitCode}` };
}

/** Why a pod will never start. Kubernetes would keep on trying, for longer than anyone waits. */
export function failureOf(pod: V1Pod): string | undefined {
  const image = pod.spec?.containers.find(({ name }) => name === CONTAINER_NAME)?.image;
  const { waiting, terminated } = stateOf(pod);
  const { reason = "", message = reason } = waiting ?? terminated ?? {};
  if (
    /^(ErrImage|ImagePullBackOff|InvalidImageName|ImageInspectError|RegistryUnavailable|Signature)/.test(
      reason,
    )
  ) {
    return `The image ${image} cannot be pulled (${message}). ${PULL_FIX}`;
  }
  if (/^(StartError|(Create|Run)Container\w*Error)$/.test(reason)) {
    return `The pod for the image ${image} cannot start: ${message}`;
  }
  const disruption = disruptionOf(pod) ?? (pod.metadata?.deletionTimestamp && "its pod was deleted");
  return disruption && `The environment did not start, because ${disruption}.`;
}

/** What a pod that has no node waits for. An autoscaler may yet add one. */
export function schedulingOf(pod: V1Pod): string | undefined {
  const condition = pod.status?.conditions?.find(({ type }) => type === "PodScheduled");
  if (condition?.status !== "False") return undefined;
  // The rest is about pods that the scheduler could not push out.
  return `Waiting for a node: ${condition.message?.split(/ (?:no new claims|preemption:)/)[0] ?? condition.reason}`;
}

export function progressOf({ type, reason, message }: CoreV1Event): string | undefined {
  // The pod's status tells of these two.
  if (reason === "FailedScheduling" || reason === "Failed") return undefined;
  return type === "Warning" || reason === "Pulling" || reason === "TriggeredScaleUp" ? message : undefined;
}

function disruptionOf({ status }: V1Pod): string | undefined {
  const target = status?.conditions?.find(
    ({ type, status }) => type === "DisruptionTarget" && status === "True",
  );
  const detail = (status?.message ?? target?.message ?? status?.reason)?.trim().replace(/\.$/, "");
  if (target || status?.reason === "Evicted") return `its pod was evicted: ${detail}`;
  return status?.phase === "Failed" && status.reason ? `its node gave up its pod: ${detail}` : undefined;
}

/** An admission webhook may have added other containers. */
function stateOf(pod: V1Pod): V1ContainerState {
  return pod.status?.containerStatuses?.find(({ name }) => name === CONTAINER_NAME)?.state ?? {};
}
