import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { readdir, readFile, readlink } from "node:fs/promises";
import { uptime } from "node:os";
import { sharedPass } from "../../../async/shared-pass.ts";
import { attempt, inSlices } from "../../../async/slices.ts";
import { SERVICE_VARIABLE } from "../../environment.ts";

/** Every process that an agent starts inherits this, which finds those that left its process group. */
export const MARKER_VARIABLE = "ACP_GATEWAY_WORKER";

const MARKER_PATTERN = new RegExp(`(?:^|\0)${MARKER_VARIABLE}=([^\0]*)`);
const TICKS_PER_SECOND = 100;
const AT_ONCE = 64;

let lastMarked = 0;

/** With no /proc it finds none. */
const markers = sharedPass(async () => {
  const names = process.platform === "linux" ? await readdir("/proc") : [];
  return markersOf(pidsAmong(names).filter((pid) => pid !== process.pid));
});

/** Names the data folder, this gateway process and one environment. */
export function newMarker(dataDir: string): string {
  return [folderMark(dataDir), process.pid, startTime(process.pid), ++lastMarked].join(".");
}

/** The processes of one environment. None while /proc cannot be read, as when descriptors have run out. */
export async function pidsMarked(marker: string | undefined): Promise<number[]> {
  return marker ? pidsWhere((each) => each === marker).catch(() => []) : [];
}

/** Workers, and their descendants, that a gateway on this data folder left behind when it was killed. */
export function orphans(dataDir: string): Promise<number[]> {
  return pidsWhere((marker) => {
    const [folder, gateway, started] = marker.split(".");
    return folder === folderMark(dataDir) && startTime(Number(gateway)) !== started;
  });
}

/** All that was started by the gateway process that made this marker. */
export function pidsOfGateway(marker: string): Promise<number[]> {
  return pidsWhere((each) => each.startsWith(marker.slice(0, marker.lastIndexOf(".") + 1)));
}

async function pidsWhere(isWanted: (marker: string) => boolean): Promise<number[]> {
  return [...(await markers())].flatMap(([pid, marker]) => (isWanted(marker) ? pid : []));
}

/** By pid. A process that has ended, or is another account's, shows none. */
export async function markersOf(pids: number[]): Promise<Map<number, string>> {
  const found = new Map<number, string>();
  const look = async (pid: number) => {
    const marker = MARKER_PATTERN.exec(await readFile(`/proc/${pid}/environ`, "latin1").catch(() => ""))?.[1];
    if (marker) found.set(pid, marker);
  };
  for (let at = 0; at < pids.length; at += AT_ONCE) await Promise.all(pids.slice(at, at + AT_ONCE).map(look));
  return found;
}

/** Takes a listing of /proc. The first process is left out. */
export function pidsAmong(names: string[]): number[] {
  return names.map(Number).filter((pid) => pid > 1);
}

/** Now, on the clock by which the kernel dates processes. */
export function ticksSinceBoot(): number {
  return Math.round(uptime() * TICKS_PER_SECOND);
}

/**
 * Whether one of these is a command that was started since then. The agent's own helpers, such as MCP
 * servers, are told apart by their input, which is a pipe from the agent.
 */
export async function hasJobAmong(pids: number[], sinceTicks: number): Promise<boolean> {
  for (const pid of pids) {
    if (!(Number(startTime(pid)) >= sinceTicks)) continue;
    const input = await readlink(`/proc/${pid}/fd/0`).catch(() => "closed");
    if (/^(pipe|socket):/.test(input)) continue;
    const variables = await readFile(`/proc/${pid}/environ`, "latin1").catch(() => "");
    if (!`\0${variables}`.includes(`\0${SERVICE_VARIABLE}=`)) return true;
  }
  return false;
}

function folderMark(dataDir: string): string {
  return createHash("sha256").update(dataDir).digest("hex").slice(0, 12);
}

/** With the pid, this tells a living process from a later one that got the same pid. */
function startTime(pid: number): string | undefined {
  const fields = statOf(pid);
  return fields[0] === "Z" ? undefined : fields[19];
}

/** Whether these process groups hold nothing but processes that have ended. False where /proc cannot tell. */
export async function areAllZombies(groups: number[]): Promise<boolean> {
  const names = await readdir("/proc").catch(() => undefined);
  const pause = inSlices();
  for (const pid of pidsAmong(names ?? [])) {
    const [state, _parent, group] = statOf(pid);
    if (state !== "Z" && groups.includes(Number(group))) return false;
    await pause();
  }
  return names !== undefined;
}

export function groupOf(pid: number): number {
  return Number(statOf(pid)[2]);
}

/** From the state on, since the name before it may hold anything. */
function statOf(pid: number): string[] {
  const stat = attempt(() => readFileSync(`/proc/${pid}/stat`, "latin1")) ?? "";
  return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
}
