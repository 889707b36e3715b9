import { Refusal } from "../rpc/errors.ts";
import { megabytes, type Stop, type UserProgram, usagesOf } from "./program.ts";

/** Stops each program whose processes together hold more than its agent's `limits.memory`. */
export async function enforceMemoryLimits(programs: UserProgram[], stop: Stop): Promise<void> {
  const limited = programs.filter(({ agent }) => agent?.limits.memory);
  for (const [program, { memory }] of await usagesOf(limited)) {
    const { name, limits } = program.agent ?? {};
    if (limits?.memory === undefined || memory <= limits.memory) continue;
    const message =
      `The work of the agent "${name}" was stopped for using ${megabytes(memory)} of memory, past its limit of ` +
      `${megabytes(limits.memory)}. Give it less to do at once, or raise agents.${name}.limits.memory.`;
    await stop([program], new Refusal("agent_exited", message, { agent: name, limit: "memory" }));
  }
}
