import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { scratch } from "./gateway.ts";

const NAMESPACES = ["--user", "--map-root-user", "--mount"];

export const hasSmallDisks = spawnSync("unshare", [...NAMESPACES, "true"]).status === 0;
if (!hasSmallDisks && process.env.CI)
  throw new Error("unshare does not work, and CI may not skip its tests.");
if (!hasSmallDisks)
  console.warn("SKIPPED: the tests of a full disk, which need unshare and user namespaces.");

/** A tmpfs in a mount namespace of its own, so that it ends with the test, however that ends. */
export async function smallDisk(megabytes: number, files = 100_000) {
  const path = scratch();
  const mount = `mount -t tmpfs -o size=${megabytes}m,nr_inodes=${files} tmpfs "$0" && echo && cat`;
  const holder = spawn("unshare", [...NAMESPACES, "sh", "-c", mount, path], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  onTestFinished(() => void holder.stdin.end());
  await once(holder.stdout, "data");
  const fromOutside = `/proc/${holder.pid}/root${path}`;
  const node = join(scratch(), "node");
  const enter = `nsenter --target ${holder.pid} --user --mount --preserve-credentials`;
  writeFileSync(node, `#!/bin/sh\nexec ${enter} "${process.execPath}" "$@"\n`, { mode: 0o755 });
  const free = () => statfsSync(fromOutside).bavail * statfsSync(fromOutside).bsize;
  return {
    path,
    fromOutside,
    free,
    /** Takes every byte that is left, as another program might. */
    fill() {
      try {
        appendFileSync(join(fromOutside, "filler"), Buffer.alloc(free()));
      } catch (error) {
        // A gateway has taken some of them meanwhile.
        if (error.code !== "ENOSPC") throw error;
      }
    },
    /** Takes every inode that is left. */
    fillInodes() {
      for (let left = statfsSync(fromOutside).ffree; left > 0; left--)
        writeFileSync(join(fromOutside, `empty-${left}`), "");
    },
    /** A gateway that the work starts sees the disk at `path`. */
    async inside(work) {
      const { execPath } = process;
      process.execPath = node;
      try {
        return await work();
      } finally {
        process.execPath = execPath;
      }
    },
  };
}
