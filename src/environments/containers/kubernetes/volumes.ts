import { realpathSync } from "node:fs";
import { realpath } from "node:fs/promises";
import { join, relative } from "node:path";
import type { V1Pod, V1Volume, V1VolumeMount } from "@kubernetes/client-node";
import { attempt } from "../../../async/slices.ts";
import type { Mount } from "../engine.ts";
import type { Template } from "./template.ts";

/** Of these, each pod gets a copy of its own. */
const PRIVATE_KINDS = ["configMap", "secret", "projected", "downwardAPI", "emptyDir", "ephemeral", "image"];
/** The kinds of the gateway's own volumes that are known to show another pod the same files. */
const SHARED_KINDS = ["persistentVolumeClaim", "nfs", "hostPath"];

/** A folder at which the gateway sees a volume. Without `volume`, no other pod can mount what is there. */
interface MountPoint extends V1VolumeMount {
  volume?: V1Volume;
  /** The files are on this node alone. */
  node?: string;
}

export interface PodMounts {
  volumes: V1Volume[];
  volumeMounts: V1VolumeMount[];
  /** Where the pod must run. */
  node?: string;
}

/** Turns the gateway's paths into parts of volumes. A pod never gets more of a volume than the path that it is given. */
export class Volumes {
  /** Innermost first. */
  private readonly points: MountPoint[];
  /** What the template gives each pod for itself, such as a config map of certificates. */
  private readonly extras: MountPoint[];

  constructor(template: Template, ownPod: V1Pod | undefined, namespace: string) {
    const given = pointsOfTemplate(template);
    this.extras = given.filter(({ volume }) => isOneOf(PRIVATE_KINDS, volume));
    this.points = [...given.filter((point) => !this.extras.includes(point)), ...pointsOf(ownPod, namespace)]
      .map((point) => ({ ...point, mountPath: resolved(point.mountPath) }))
      .sort((a, b) => b.mountPath.length - a.mountPath.length);
  }

  canMount(file: string): boolean {
    return this.pointOf(resolved(file))?.volume !== undefined;
  }

  async mountsFor(mounts: Mount[]): Promise<PodMounts> {
    const parts = [...this.extras, ...(await Promise.all(mounts.map((mount) => this.partFor(mount))))];
    const volumes = new Map(
      parts.flatMap(({ name, volume }) => (volume ? [[name, { ...volume, name }]] : [])),
    );
    return {
      volumes: [...volumes.values()],
      volumeMounts: parts.map(({ name, mountPath, subPath, readOnly }) => ({
        name,
        mountPath,
        subPath,
        readOnly,
      })),
      node: parts.find(({ node }) => node)?.node,
    };
  }

  private async partFor({ source, target, isReadOnly }: Mount): Promise<MountPoint> {
    // This throws if it is missing. The kubelet would make a folder in its place, which root would own.
    const file = await realpath(source);
    const point = this.pointOf(file);
    if (!point?.volume) throw new Error(`${source} is on no volume that another pod can mount.`);
    const subPath = join(point.subPath ?? "", relative(point.mountPath, file));
    return {
      ...point,
      mountPath: target,
      subPath: subPath === "." ? undefined : subPath,
      readOnly: isReadOnly || point.readOnly,
    };
  }

  private pointOf(file: string): MountPoint | undefined {
    return this.points.find(({ mountPath }) => join(file, "/").startsWith(join(mountPath, "/")));
  }
}

function pointsOfTemplate({ spec }: Template): MountPoint[] {
  return (spec.containers[0]?.volumeMounts ?? []).map((mount) => {
    const volume = spec.volumes.find(({ name }) => name === mount.name);
    if (volume) return { ...mount, volume };
    throw new Error(`kubernetes.podTemplate mounts "${mount.name}", which is not among its spec.volumes.`);
  });
}

function pointsOf(pod: V1Pod | undefined, namespace: string): MountPoint[] {
  if (!pod?.spec) return [];
  const { containers, volumes = [], nodeName } = pod.spec;
  const container = containers.find(({ name }) => name === "gateway") ?? containers[0];
  return (container?.volumeMounts ?? []).map((mount) => {
    const volume = volumes.find(({ name }) => name === mount.name);
    const isForeignClaim = volume?.persistentVolumeClaim && pod.metadata?.namespace !== namespace;
    if (!isOneOf(SHARED_KINDS, volume) || isForeignClaim || mount.subPathExpr) return mount;
    // The prefix keeps these names apart from the template's.
    return {
      ...mount,
      name: `gateway-${volumes.indexOf(volume)}`,
      volume,
      node: volume.hostPath && nodeName,
    };
  });
}

function isOneOf(kinds: string[], volume: V1Volume | undefined): volume is V1Volume {
  return Object.entries(volume ?? {}).some(([key, value]) => value && kinds.includes(key));
}

function resolved(file: string): string {
  return attempt(() => realpathSync(file)) ?? file;
}
