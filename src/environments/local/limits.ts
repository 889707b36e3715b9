// The kernel sends SIGXCPU at the soft limit, which names the cause, and SIGKILL at the hard one.
const CPU_GRACE_SECONDS = 2;

/** The arguments of prlimit(1) for an agent's limits; none if it has none. The sweep watches memory. */
export function prlimitArgs({ cpu, openFiles }: { cpu?: number; openFiles?: number }): string[] {
  const seconds = cpu === undefined ? undefined : Math.max(1, Math.ceil(cpu / 1000));
  return [
    // SIGXCPU would leave a core file in the workspace.
    ...(seconds ? [`--cpu=${seconds}:${seconds + CPU_GRACE_SECONDS}`, "--core=0"] : []),
    ...(openFiles ? [`--nofile=${openFiles}`] : []),
  ];
}
