import { readdirSync, readFileSync, readlinkSync, type Stats, statfsSync, statSync } from "node:fs";
import { sharedPass } from "../../../async/shared-pass.ts";
import { attempt, inSlices } from "../../../async/slices.ts";
import type { Usage } from "../../environment.ts";
import { markersOf, pidsAmong } from "./descendants.ts";

const MAX_OPEN_FILES = 5000;

/** Some programs, and all that they have started. */
export interface Tree {
  readonly marker?: string;
  /** The pids of the programs, each of which leads a session. */
  readonly leaders: number[];
}

interface Holding extends Pick<Usage, "tasks" | "memory"> {
  /** Of the processes that still run. */
  pids: number[];
}

interface Status {
  pid: number;
  parent: number;
  session: number;
  uid: number;
  isZombie: boolean;
  tasks: number;
  memory: number;
}

const toCount = new Set<Tree>();
const count = sharedPass(() => {
  const trees = [...toCount];
  toCount.clear();
  return holdingsOf(trees);
});

export async function usageOf(tree: Tree): Promise<Usage> {
  const { pids, tasks, memory } = await holdingOf(tree);
  return {
    tasks,
    memory,
    sharedMemory: () => sharedMemory(pids),
    bytesWritten: () => bytesWritten(pids),
    openFiles: () => openFiles(pids),
  };
}

/** All who ask together share one reading of /proc. */
export async function holdingOf(tree: Tree): Promise<Holding> {
  toCount.add(tree);
  return (await count()).get(tree) as Holding;
}

/**
 * What each tree holds now. A process belongs to one by its parent, its session or its marker, so neither
 * `setsid` nor `env -i` hides it. With no /proc, every tree holds nothing.
 */
async function holdingsOf(trees: Tree[]): Promise<Map<Tree, Holding>> {
  const holdings = new Map(trees.map((tree): [Tree, Holding] => [tree, { pids: [], tasks: 0, memory: 0 }]));
  const all = await statuses();
  const children = new Map<number, Status[]>();
  for (const status of all)
    children.get(status.parent)?.push(status) ?? children.set(status.parent, [status]);
  const counted = new Set<Status>();
  const addWithDescendants = (tree: Tree | undefined, top: Status) => {
    const holding = tree && holdings.get(tree);
    if (!holding) return;
    const family = [top];
    for (const status of family) {
      if (counted.has(status)) continue;
      counted.add(status);
      if (!status.isZombie) holding.pids.push(status.pid);
      holding.tasks += status.tasks;
      holding.memory += status.memory;
      for (const child of children.get(status.pid) ?? []) family.push(child);
    }
  };
  const byPid = new Map(trees.flatMap((tree) => tree.leaders.map((pid) => [pid, tree])));
  for (const status of all) addWithDescendants(byPid.get(status.pid) ?? byPid.get(status.session), status);

  // A daemon's parent is the first process, or another of this one's ancestors.
  const adopters = new Set([1, process.pid]);
  for (const pid of adopters) adopters.add(all.find((status) => status.pid === pid)?.parent || 1);
  const daemons = [...adopters].flatMap((pid) => children.get(pid) ?? []);
  const unknown = daemons.filter(
    (each) => !counted.has(each) && !each.isZombie && each.uid === process.getuid?.(),
  );
  const markers = await markersOf(unknown.map(({ pid }) => pid));
  const byMarker = new Map(trees.map((tree) => [tree.marker, tree]));
  for (const daemon of unknown) addWithDescendants(byMarker.get(markers.get(daemon.pid) ?? ""), daemon);
  return holdings;
}

/** The tasks of this account, which is what `ulimit -u` limits. */
export async function tasksOfAccount(): Promise<number> {
  const own = (await statuses()).filter(({ uid }) => uid === process.getuid?.());
  return own.reduce((sum, { tasks }) => sum + tasks, 0);
}

async function bytesWritten(pids: number[]): Promise<number> {
  const pause = inSlices();
  let written = 0;
  for (const pid of pids) {
    await pause();
    const io = textOf(`/proc/${pid}/io`);
    // Only the first counts writes to a tmpfs, and only the second those through a mapping.
    written += Math.max(fieldOf(io, "wchar"), fieldOf(io, "write_bytes"));
  }
  return written;
}

async function openFiles(pids: number[]): Promise<Stats[]> {
  const pause = inSlices();
  const files: Stats[] = [];
  for (const descriptor of descriptorsOf(pids)) {
    await pause();
    const stats = attempt(() => statSync(descriptor));
    if (stats?.isFile() && files.push(stats) === MAX_OPEN_FILES) break;
  }
  return files;
}

/** The inodes of the sockets that these processes have open. */
export async function openSockets(pids: number[]): Promise<Set<string>> {
  const pause = inSlices();
  const inodes = new Set<string>();
  for (const descriptor of descriptorsOf(pids)) {
    await pause();
    const inode = attempt(() => readlinkSync(descriptor))?.match(/^socket:\[(\d+)\]$/)?.[1];
    if (inode) inodes.add(inode);
  }
  return inodes;
}

function* descriptorsOf(pids: number[]): Generator<string> {
  for (const pid of pids)
    for (const fd of attempt(() => readdirSync(`/proc/${pid}/fd`)) ?? []) yield `/proc/${pid}/fd/${fd}`;
}

function sharedMemory(pids: number[]): number {
  const deviceOf = (folder: string) => attempt(() => statSync(folder).dev);
  const machines = deviceOf("/dev/shm");
  // The first process or two may be the sandbox's own, which stay outside it.
  const seen = pids.slice(0, 4).map((pid) => `/proc/${pid}/root/dev/shm`);
  const own = seen.find((folder) => (deviceOf(folder) ?? machines) !== machines);
  const space = own && attempt(() => statfsSync(own));
  return space ? (space.blocks - space.bfree) * space.bsize : 0;
}

async function statuses(): Promise<Status[]> {
  if (process.platform !== "linux") return [];
  const pause = inSlices();
  const all: Status[] = [];
  for (const pid of pidsAmong(readdirSync("/proc"))) {
    await pause();
    const text = textOf(`/proc/${pid}/status`);
    const field = (name: string) => fieldOf(text, name);
    if (text === "") continue;
    all.push({
      pid,
      parent: field("PPid"),
      session: field("NSsid"),
      uid: field("Uid"),
      isZombie: /^State:\s+Z/m.test(text) && field("Threads") === 1,
      tasks: field("Threads"),
      memory: 1024 * (field("RssAnon") + field("RssShmem") + field("VmSwap")),
    });
  }
  return all;
}

/** One of the kernel's files, or nothing if it is not there. */
export function textOf(file: string): string {
  return attempt(() => readFileSync(file, "latin1")) ?? "";
}

/** The number after a name that starts a line, as the kernel's files have it. Zero if there is none. */
export function fieldOf(text: string, name: string): number {
  return Number(new RegExp(`^${name}:?\\s+(\\d+)`, "m").exec(text)?.[1] ?? 0);
}
