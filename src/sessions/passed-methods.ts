import { isSessionScoped } from "../../client/methods.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { matchesWildcard } from "../config/wildcard.ts";
import { Refusal } from "../rpc/errors.ts";

/** Whether the operator has listed this method for the agent. */
export function passesMethod({ passMethods }: AgentConfig, method: string): boolean {
  return passMethods.some((listed) => matchesWildcard(listed, method));
}

/** Throws unless the method acts on the session that it names, or the operator has listed it. */
export function checkPassed(agent: AgentConfig, method: string, namesSession: boolean): void {
  const isScoped =
    isSessionScoped(method) && !agent.processMethods.some((listed) => matchesWildcard(listed, method));
  if ((namesSession && isScoped) || passesMethod(agent, method)) return;
  const cause = namesSession ? "acts on the agent's whole process" : "names no session";
  throw new Refusal(
    "method_not_found",
    `${method.slice(0, 100)} ${cause}, so it reaches the agent only if agents.${agent.name}.passMethods lists it.`,
  );
}
