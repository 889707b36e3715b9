import { statfsSync, statSync } from "node:fs";
import { LRUCache } from "lru-cache";
import { attempt } from "../async/slices.ts";
import type { Level } from "../environments/host.ts";

/** One of the two things that a file system can run out of. */
export interface DiskLevel extends Level {
  device: number;
  unit: "bytes" | "files";
}

/** A worker cannot start with less: it needs a temp folder and its settings. */
const LEAST_FREE = { bytes: 64 * 1024, files: 16 };

const FUSE = 0x65735546;

const devices = new LRUCache<string, number>({ max: 10_000, ttl: 60_000 });

/** Of each file system that these folders are on. One that states no limit, as btrfs does for files, has no level. */
export function diskLevels(folders: string[]): DiskLevel[] {
  const byDevice = new Map<number | undefined, string>();
  for (const folder of new Set(folders)) byDevice.set(deviceOf(folder), folder);
  const levels: DiskLevel[] = [];
  for (const [device, folder] of byDevice) {
    const space = attempt(() => statfsSync(folder));
    if (!space || device === undefined) continue;
    // Some that make inodes at need, such as older releases of ceph-fuse, always report none free.
    const files = space.type === FUSE && space.ffree === 0 ? 0 : space.files;
    levels.push(
      { device, unit: "bytes", total: space.blocks * space.bsize, free: space.bavail * space.bsize },
      { device, unit: "files", total: files, free: space.ffree },
    );
  }
  return levels.filter(({ total }) => total > 0);
}

export function isExhausted({ unit, free }: DiskLevel): boolean {
  return free < LEAST_FREE[unit];
}

export function deviceOf(folder: string): number | undefined {
  if (!devices.has(folder))
    devices.set(
      folder,
      attempt(() => statSync(folder).dev),
    );
  return devices.get(folder);
}
