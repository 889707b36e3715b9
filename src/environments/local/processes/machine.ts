import path from "node:path";
import { isInside } from "../../../files/real-path.ts";
import { logIfFault } from "../../../rpc/errors.ts";
import { fieldOf, tasksOfAccount, textOf } from "./trees.ts";

/* How much memory, and how many tasks, the gateway and its programs can still get. In a container, the cgroup says. */

const ACCOUNT_COUNT_INTERVAL = 1000;

export interface Level {
  total: number;
  free: number;
}

const cgroups = new Map<string, string[]>();
let account: { limit: number; at: number; othersTasks?: number } | undefined;

/** In bytes, under the tightest limit. Cached files count as free, since the kernel drops them at need. */
export function memoryLevel(): Level | undefined {
  const info = textOf("/proc/meminfo");
  const total = 1024 * (fieldOf(info, "MemTotal") + fieldOf(info, "SwapTotal"));
  const free = 1024 * (fieldOf(info, "MemAvailable") + fieldOf(info, "SwapFree")) + zfsCache();
  const limited = cgroupsFor("memory").flatMap((folder) => cgroupMemory(folder, total) ?? []);
  return tightest([{ total, free }, ...limited]);
}

/** Processes and threads, under the tightest limit. */
export function taskLevel(): Level | undefined {
  const running = Number(/\/(\d+)/.exec(textOf("/proc/loadavg"))?.[1]);
  const total = Math.min(numberIn("/proc/sys/kernel/threads-max"), numberIn("/proc/sys/kernel/pid_max"));
  const limited = cgroupsFor("pids").map((folder) => {
    const total = numberIn(`${folder}/pids.max`);
    return { total, free: total && total - numberIn(`${folder}/pids.current`) };
  });
  return tightest([{ total, free: total - running }, ...limited, accountTasks(running)]);
}

function tightest(levels: Level[]): Level | undefined {
  const known = levels.filter(({ total, free }) => total > 0 && Number.isFinite(free));
  return known.sort((a, b) => a.free - b.free)[0];
}

/** ZFS gives its cache back at need, but MemAvailable does not count it. */
function zfsCache(): number {
  const stats = textOf("/proc/spl/kstat/zfs/arcstats");
  return Math.max(0, fieldOf(stats, "size\\s+4") - fieldOf(stats, "c_min\\s+4"));
}

function cgroupMemory(folder: string, machineTotal: number): Level | undefined {
  const number = (file: string) => numberIn(`${folder}/memory.${file}`);
  const unified = number("max");
  const total = unified || number("limit_in_bytes");
  if (!(total < machineTotal)) return undefined;
  const stat = textOf(`${folder}/memory.stat`);
  const sum = (...names: string[]) => names.reduce((bytes, name) => bytes + fieldOf(stat, name), 0);
  // Version 1 does not say how much of the kernel's memory is cache. After a build, nearly all of it is.
  const used = unified
    ? number("current") - sum("active_file", "inactive_file", "slab_reclaimable")
    : number("usage_in_bytes") -
      sum("total_active_file", "total_inactive_file") -
      (number("kmem.usage_in_bytes") || 0);
  return { total, free: total - used };
}

/** `ulimit -u`, which does not bind root. The account's tasks are counted only if the machine's come near it. */
function accountTasks(running: number): Level {
  const known = account ?? {
    limit: fieldOf(textOf("/proc/self/limits"), "Max processes"),
    at: Number.NEGATIVE_INFINITY,
  };
  account = known;
  const total = process.getuid?.() === 0 ? 0 : known.limit;
  if (total > 0 && running > total / 2 && performance.now() - known.at > ACCOUNT_COUNT_INTERVAL) {
    known.at = performance.now();
    tasksOfAccount().then((own) => {
      known.othersTasks = running - own;
    }, logIfFault);
  }
  return { total, free: total - (running - (known.othersTasks ?? running)) };
}

function cgroupsFor(controller: string): string[] {
  if (!cgroups.has(controller))
    cgroups.set(
      controller,
      cgroupFolders(controller, textOf("/proc/self/cgroup"), textOf("/proc/self/mountinfo")),
    );
  return cgroups.get(controller) ?? [];
}

/** The folders of this process's cgroup and of those above it, as far as they are mounted. */
export function cgroupFolders(controller: string, memberships: string, mountInfo: string): string[] {
  const groups = [...memberships.matchAll(/^\d+:([^:]*):(.*)$/gm)];
  const separate = groups.find(([, names]) => names?.split(",").includes(controller));
  const [, , own] = separate ?? groups.find(([, names]) => names === "") ?? [];
  for (const line of mountInfo.split("\n")) {
    const [, root, top, type, options] = /^(?:\S+ ){3}(\S+) (\S+) .* - (\S+) \S+ (\S+)$/.exec(line) ?? [];
    const fits = separate
      ? type === "cgroup" && options?.split(",").includes(controller)
      : type === "cgroup2";
    if (!fits || !own || !root || !top || !isInside(root, own)) continue;
    const names = path.relative(root, own).split("/").filter(Boolean);
    return [top, ...names.map((_, index) => path.join(top, ...names.slice(0, index + 1)))];
  }
  return [];
}

/** NaN for a file that is missing, or says "max". */
function numberIn(file: string): number {
  return Number.parseInt(textOf(file), 10);
}
