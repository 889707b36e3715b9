import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { readdir, readFile, readlink } from "node:fs/promises";
import { uptime } from "node:os";
import { sharedPass } from "../../../async/shared-pass.ts";
import { logIfFault } from "../../../rpc/errors.ts";

/** Every process that an agent starts inherits this, which finds those that left its process group. */
export const MARKER_VARIABLE = "ACP_GATEWAY_WORKER";

const MARKER_PATTERN = new RegExp(`(?:^|\0)${MARKER_VARIABLE}=([^\0]*)`);
const TICKS_PER_SECOND = 100;

interface MarkedProcess {
  pid: number;
  marker: string;
}

let workersMarked = 0;

/** With no /proc the list is empty. */
const markedProcesses = sharedPass(scan);

/** Names the data folder, this gateway process and one environment. */
export function newMarker(dataDir: string): string {
  return [folderMark(dataDir), process.pid, startTime(process.pid), ++workersMarked].join(".");
}

/** The processes of one environment. */
export async function pidsMarked(marker: string | undefined): Promise<number[]> {
  if (marker === undefined) return [];
  const marked = (await markedProcesses().catch(logIfFault)) ?? [];
  return marked.filter((process) => process.marker === marker).map(({ pid }) => pid);
}

/** Workers, and their descendants, that a gateway on this data folder left behind when it was killed. */
export async function orphans(dataDir: string): Promise<number[]> {
  const isOrphan = ({ marker }: MarkedProcess) => {
    const [folder, gateway, started] = marker.split(".");
    return folder === folderMark(dataDir) && startTime(Number(gateway)) !== started;
  };
  return (await markedProcesses()).filter(isOrphan).map(({ pid }) => pid);
}

/** All that was started by the gateway process that made this marker. */
export async function pidsOfGateway(marker: string): Promise<number[]> {
  const gateway = marker.slice(0, marker.lastIndexOf(".") + 1);
  return (await markedProcesses()).filter((each) => each.marker.startsWith(gateway)).map(({ pid }) => pid);
}

/** Undefined also for a process that has ended, or is another account's. */
export async function markerOf(pid: number): Promise<string | undefined> {
  return MARKER_PATTERN.exec(await readFile(`/proc/${pid}/environ`, "latin1").catch(() => ""))?.[1];
}

/** Now, on the clock by which the kernel dates processes. */
export function ticksSinceBoot(): number {
  return Math.round(uptime() * TICKS_PER_SECOND);
}

/**
 * Whether a command that this environment has started since then still runs. The agent's own helpers, such as MCP
 * servers, are told apart by their input, which is a pipe from the agent.
 */
export async function hasBackgroundJob(marker: string | undefined, sinceTicks: number): Promise<boolean> {
  for (const pid of await pidsMarked(marker)) {
    if (!(Number(startTime(pid)) >= sinceTicks)) continue;
    const input = await readlink(`/proc/${pid}/fd/0`).catch(() => "closed");
    if (!/^(pipe|socket):/.test(input)) return true;
  }
  return false;
}

async function scan(): Promise<MarkedProcess[]> {
  if (process.platform !== "linux") return [];
  const found: MarkedProcess[] = [];
  const pids = (await readdir("/proc")).map(Number).filter((pid) => pid > 1 && pid !== process.pid);
  while (pids.length > 0) {
    const reads = pids.splice(0, 64).map(async (pid) => {
      const marker = await markerOf(pid);
      if (marker) found.push({ pid, marker });
    });
    await Promise.all(reads);
  }
  return found;
}

function folderMark(dataDir: string): string {
  return createHash("sha256").update(dataDir).digest("hex").slice(0, 12);
}

/** With the pid, this tells a living process from a later one that got the same pid. */
function startTime(pid: number): string | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return fields[0] === "Z" ? undefined : fields[19];
  } catch {
    return undefined;
  }
}
