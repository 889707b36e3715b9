import { readFile } from "node:fs/promises";
import path from "node:path";
import type Docker from "dockerode";
import { isInside } from "../../../files/real-path.ts";
import { statusOf } from "./errors.ts";

/** Docker and Podman both mount a container's /etc/hostname from a folder that is named for its id. */
const OWN_ID = /containers\/([\da-f]{64})\/\S*hostname \/etc\/hostname /;

/** How the engine finds the gateway's files. */
export interface Volumes {
  isInContainer: boolean;
  /** The path on the engine's machine. Undefined for what lies only in the gateway's own container. */
  onHost(file: string): string | undefined;
}

export async function volumesOf(docker: Docker): Promise<Volumes> {
  const id = OWN_ID.exec(await readFile("/proc/self/mountinfo", "utf8"))?.[1];
  // An engine that does not know the container runs inside it, or beside it with the same paths.
  const unlessUnknown = (error: unknown) => (statusOf(error) === 404 ? undefined : Promise.reject(error));
  const own = id ? await docker.getContainer(id).inspect().catch(unlessUnknown) : undefined;
  if (!own) return { isInContainer: false, onHost: (file) => file };
  const mounts = own.Mounts.toSorted((a, b) => b.Destination.length - a.Destination.length);
  return {
    isInContainer: true,
    onHost(file) {
      const mount = mounts.find(({ Destination }) => isInside(Destination, file));
      return mount?.Source ? path.join(mount.Source, path.relative(mount.Destination, file)) : undefined;
    },
  };
}
