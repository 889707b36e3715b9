import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { cgroupFolders } from "../../src/environments/local/processes/machine.ts";

export interface Cgroup {
  /** A shell command that moves its shell into the cgroup. */
  enter: string;
  /** Waits for its processes to end. */
  remove(): Promise<void>;
}

/** A cgroup below this process's own, as a container has. Throws where this account may not make one. */
export function makeCgroup({ tasks, megabytes }: { tasks: number; megabytes: number }): Cgroup {
  const name = `acp-gateway-${randomUUID()}`;
  const folders = new Set<string>();
  const limit = (controller: string, files: string[], value: number) => {
    const [memberships, mounts] = [read("/proc/self/cgroup"), read("/proc/self/mountinfo")];
    const own = cgroupFolders(controller, memberships, mounts).at(-1);
    if (own === undefined) throw new Error(`No cgroup has the controller ${controller}.`);
    const folder = join(own, name);
    mkdirSync(folder, { recursive: true });
    folders.add(folder);
    const file = files.map((each) => join(folder, each)).find(existsSync);
    if (file === undefined) throw new Error(`The controller ${controller} is not delegated to ${own}.`);
    writeFileSync(file, String(value));
  };
  try {
    limit("pids", ["pids.max"], tasks);
    limit("memory", ["memory.max", "memory.limit_in_bytes"], megabytes * 2 ** 20);
  } catch (error) {
    for (const folder of folders) rmdirSync(folder);
    throw error;
  }
  return {
    enter: [...folders].map((folder) => `echo $$ > "${folder}/cgroup.procs"`).join(" && "),
    async remove() {
      for (const folder of folders) {
        for (let waits = 0; waits < 400 && read(join(folder, "cgroup.procs")) !== ""; waits++)
          await sleep(50);
        rmdirSync(folder);
      }
    },
  };
}

function read(file: string): string {
  return readFileSync(file, "utf8");
}
