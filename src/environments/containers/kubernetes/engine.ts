import { lookup } from "node:dns/promises";
import { readFile } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import type { V1Pod } from "@kubernetes/client-node";
import { Deadline, ignore } from "../../../async/waiting.ts";
import { messageOf } from "../../../rpc/errors.ts";
import type { Engine, EngineSettings } from "../engine.ts";
import { ACCOUNT_FOLDER, Api, Refused } from "./api.ts";
import { invitationIn, listenForGuests } from "./guests.ts";
import { manifestOf } from "./manifest.ts";
import { Pod, startPod } from "./pod.ts";
import { hasEnded } from "./pod-status.ts";
import { readTemplate } from "./template.ts";
import { Volumes } from "./volumes.ts";

/** Less than the startup probe of the shipped manifests allows. */
const PROOF_TIME = 4 * 60_000;

/** The namespaces in which a pod has passed the test. Each later pod takes it too, so a reload need not wait for one. */
const proven = new Set<string>();

/** Runs each container as a pod. Import it only where it is configured, since the client takes 0.4 s and 65 MB. */
export async function createEngine({
  runtime,
  nodeUrl,
  isolationNeeded,
  kubernetes,
}: EngineSettings): Promise<Engine> {
  const template = readTemplate(kubernetes.podTemplate);
  const api = new Api(kubernetes.namespace);
  const ownNamespace = (await readFile(join(ACCOUNT_FOLDER, "namespace"), "utf8").catch(ignore))?.trim();
  const host = await addressForPods(nodeUrl, ownNamespace !== undefined);
  await api.checkAccess();
  const ownPod = ownNamespace ? await findOwnPod(api, ownNamespace) : undefined;
  const volumes = new Volumes(template, ownPod, api.namespace);
  const invite = await listenForGuests(host, isolationNeeded);
  const settings = { template, runtime, owner: ownNamespace === api.namespace ? ownPod : undefined };

  return {
    name: "kubernetes",
    isOnThisMachine: false,
    canMount: (file) => volumes.canMount(file),
    mountAdvice:
      "Put it on a persistent volume claim of the gateway's pod, or list its volume in kubernetes.podTemplate " +
      "with the mountPath at which the gateway sees it.",
    async prove(tryOne) {
      if (!isolationNeeded || proven.has(api.namespace)) return;
      using deadline = new Deadline(PROOF_TIME, () => new Error("The pod did not start in time."));
      await tryOne(deadline.signal).catch((error) => {
        throw new Error(
          `The test of the NetworkPolicy, from a pod of containers.image, failed. ${messageOf(error)}`,
        );
      });
      proven.add(api.namespace);
    },
    expectGuest: async () => invite(),
    async run(spec, hooks) {
      const manifest = manifestOf(spec, await volumes.mountsFor(spec.mounts), settings);
      return startPod(api, manifest, invitationIn(spec.variables), hooks);
    },
    async list(label, value) {
      const pods = await api.listPods({ labelSelector: `${label}=${value}` });
      // On a node that is down, a deleted pod stays listed.
      return pods
        .filter((pod) => !pod.metadata?.deletionTimestamp)
        .map((pod) => ({
          labels: pod.metadata?.labels ?? {},
          hasEnded: hasEnded(pod),
          remove: () => new Pod(api, pod.metadata?.name ?? "").remove(),
        }));
    },
  };
}

/** Pods have no DNS, so the name is looked up here. A pod's own name is in its /etc/hosts. */
async function addressForPods(nodeUrl: string | undefined, isInPod: boolean): Promise<string> {
  const fix =
    "Set nodeUrl to an address at which the cluster's pods reach this machine, such as http://10.0.0.5:2468.";
  if (!nodeUrl && !isInPod)
    throw new Error(`The gateway is not in a pod, and the agents' pods must dial it. ${fix}`);
  const name = nodeUrl ? new URL(nodeUrl).hostname.replace(/^\[|\]$/g, "") : hostname();
  const { address } = await lookup(name).catch((error) => {
    throw new Error(`The gateway's own name, ${name}, has no address (${messageOf(error)}). ${fix}`);
  });
  if (/^(127\.|0\.0\.0\.0$|::1?$)/.test(address))
    throw new Error(`A pod cannot dial the gateway at ${address}. ${fix}`);
  return address;
}

/** A gateway whose agents run in another namespace need have no rights in its own. */
async function findOwnPod(api: Api, namespace: string): Promise<V1Pod | undefined> {
  try {
    return (await api.listPods({ namespace, fieldSelector: `metadata.name=${hostname()}` }))[0];
  } catch (error) {
    if (error instanceof Refused && error.status === 403) return undefined;
    throw error;
  }
}
