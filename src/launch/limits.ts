import type { Limits } from "../environments/environment.ts";
import type { LaunchSpec } from "./spec.ts";

/** One that holds for all of an environment's processes together. */
export interface NamedLimit {
  amount: number;
  /** Where the config sets it. */
  key: string;
}

export type NamedLimits = Partial<Record<"memory" | "processes", NamedLimit>>;

type Limited = Pick<LaunchSpec, "agent" | "task">;

/** Of the agent's and the repository's limit on memory, the lower holds. */
export function namedLimitsOf({ agent, task }: Limited): NamedLimits {
  const named = (amount: number | undefined, key: string) => (amount ? [{ amount, key }] : []);
  const section = `repositories.${task?.repository}.limits`;
  const memories = [
    ...named(task?.limits.memory, `${section}.memory`),
    ...named(agent.limits.memory, `agents.${agent.name}.limits.memory`),
  ];
  return {
    memory: memories.sort((a, b) => a.amount - b.amount)[0],
    processes: named(task?.limits.processes, `${section}.processes`)[0],
  };
}

export function limitsOf(spec: Limited): Limits {
  return { ...spec.agent.limits, ...spec.task?.limits, memory: namedLimitsOf(spec).memory?.amount };
}

/** For a program whose status says `isOutOfMemory`. */
export function explainOutOfMemory({ memory }: NamedLimits): string {
  if (!memory) return "It ran out of memory. Give it less to do at once, or give its container more.";
  const megabytes = Math.round(memory.amount / 2 ** 20).toLocaleString("en");
  return `It ran out of memory, at its limit of ${megabytes} MB. Give it less to do at once, or raise ${memory.key}.`;
}
