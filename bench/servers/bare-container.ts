import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { watch } from "node:fs";
import { CoreV1Api, KubeConfig } from "@kubernetes/client-node";
import Docker from "dockerode";
import { scratch } from "./scratch.ts";

/** Starts a container, and gives what removes it. */
type Start = (image: string, folder: string) => Promise<() => Promise<unknown>>;

/** It says by a file that it runs, since a pod's status comes up to a second later. */
const COMMAND = ["/bin/sh", "-c", ": > /shared/running; exec sleep 60"];

/** Milliseconds from the request to the engine until the program of a container with one mount runs. */
export async function timeBareContainer(engine: "docker" | "kubernetes", image: string): Promise<number> {
  const folder = scratch();
  const watcher = watch(folder);
  const start = performance.now();
  const running = once(watcher, "change").then(() => performance.now());
  const remove = await { docker: startContainer, kubernetes: startPod }[engine](image, folder);
  const time = (await running) - start;
  watcher.close();
  await remove();
  return time;
}

const startContainer: Start = async (image, folder) => {
  const container = await new Docker().createContainer({
    Image: image,
    Entrypoint: COMMAND,
    // As in an environment. A network would add to the engine's time.
    HostConfig: { NetworkMode: "none", Binds: [`${folder}:/shared`] },
  });
  await container.start();
  return () => container.remove({ force: true });
};

const startPod: Start = async (image, folder) => {
  const config = new KubeConfig();
  config.loadFromDefault();
  const api = config.makeApiClient(CoreV1Api);
  const [name, namespace] = [`bare-${randomUUID()}`, "default"];
  const spec = {
    automountServiceAccountToken: false,
    volumes: [{ name: "shared", hostPath: { path: folder } }],
    containers: [
      { name: "bare", image, command: COMMAND, volumeMounts: [{ name: "shared", mountPath: "/shared" }] },
    ],
  };
  await api.createNamespacedPod({ namespace, body: { metadata: { name }, spec } });
  return () => api.deleteNamespacedPod({ name, namespace, gracePeriodSeconds: 0 });
};
