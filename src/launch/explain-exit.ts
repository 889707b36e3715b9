import { constants } from "node:os";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Exit } from "../environments/local/processes/messages.ts";

export interface WorkerExit extends Exit {
  /** Whether the agent had answered `initialize`. */
  started: boolean;
}

/** A sentence that names the likely fix, where there is one. */
export function explainExit(exit: WorkerExit, agent: AgentConfig, sandbox: string): string | undefined {
  const key = `agents.${agent.name}`;
  const { cpu, openFiles } = agent.limits;
  // A wrapper, such as bubblewrap or a shell, reports a signal as 128 plus its number.
  if (cpu !== undefined && (exit.signal === "SIGXCPU" || exit.code === 128 + constants.signals.SIGXCPU)) {
    return `It used up its ${cpu / 1000}s of CPU time. To allow more, raise ${key}.limits.cpu.`;
  }
  if (openFiles !== undefined && /EMFILE|too many open files/i.test(exit.stderr)) {
    return `It reached its limit of ${openFiles} open files. To allow more, raise ${key}.limits.openFiles.`;
  }
  if (exit.started) return undefined;
  if (/^prlimit: /m.test(exit.stderr)) {
    return `The system refused its limits. Lower them under ${key}.limits.`;
  }
  if (sandbox === "off") return undefined;
  return (
    `It failed to start while confined by ${sandbox}. If it needs a file outside its workspace, home and ` +
    `installation, add the path to ${key}.sandbox.read, or to ${key}.sandbox.write if it writes there.`
  );
}
