import { Refusal } from "../rpc/errors.ts";
import { pidsMarked } from "../spawner/descendants.ts";
import { treeMemory } from "../spawner/memory.ts";
import type { Worker } from "./worker.ts";

/** Stops each worker whose processes together hold more than its agent's `limits.memory`. */
export async function enforceMemoryLimits(workers: Worker[]): Promise<void> {
  const limited = workers.filter(({ agent, state }) => agent.limits.memory && state.type !== "stopping");
  const trees = await Promise.all(limited.map(({ process }) => pidsMarked(process?.marker)));
  for (const [index, worker] of limited.entries()) {
    const { name, limits } = worker.agent;
    const used = await treeMemory(trees[index] ?? []);
    if (limits.memory === undefined || used <= limits.memory) continue;
    const message =
      `The agent "${name}" was stopped for using ${megabytes(used)} of memory, past its limit of ` +
      `${megabytes(limits.memory)}. Give it less to do at once, or raise agents.${name}.limits.memory.`;
    worker.onBroken(new Refusal("agent_exited", message, { agent: name, limit: "memory" }));
  }
}

function megabytes(bytes: number): string {
  return `${Math.round(bytes / 2 ** 20)} MB`;
}
